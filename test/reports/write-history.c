// Writes a record's history from samples with made-up times, one to a line:
//   CARD FROM_MS TO_MS LINEAR_MIB LIMIT_MIB REFUSALS
#include "ledger/record.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>

int main(int argc, char **argv) {
  int fd = argc == 2 ? record_open(argv[1], O_RDWR) : -1;
  if (fd < 0) return 1;
  uint64_t from_ms, to_ms;
  unsigned card, linear, limit, refusals, per_mib = MiB / UNIT_BYTES;
  while (scanf("%u %" SCNu64 " %" SCNu64 " %u %u %u", &card, &from_ms, &to_ms, &linear, &limit, &refusals) == 6) {
    struct uuid uuid = {0};
    *(unsigned char *)&uuid = card + 1;
    struct history_cell cell = {.kinds[KIND_LINEAR] = linear * per_mib,
                                .limit = limit * per_mib,
                                .refusals = refusals,
                                .is_written = true,
                                .was_past_limit = linear > limit};
    history_add(fd, &uuid, &cell, cell.was_past_limit, from_ms, to_ms);
  }
  return !feof(stdin);
}

// The machine as JSON.
#include "simctl.h"

#include <inttypes.h>
#include <stdio.h>

static void field(const char *name, uint64_t value) { printf("\"%s\":%" PRIu64 ",", name, value); }

static void print_process(const struct slot *slot, unsigned card, const struct schedule *schedule) {
  static const char *const kinds[KINDS] = {"context", "module",  "hidden", "linear", "managed",
                                           "pool",    "virtual", "array",  "graph"};
  const struct usage *usage = &slot->usage[card];
  printf("{");
  field("pid", slot->pid);
  field("hostPid", slot->host_pid);
  field("usedBytes", usage_bytes(usage));
  field("peakBytes", usage->peak_bytes);
  field("nvmlBytes", memory_listed(slot, card));
  field("busyNs", schedule_served(schedule, card, slot->who));
  field("contexts", usage->contexts);
  for (unsigned kind = 0; kind < KINDS; kind++)
    printf("%s\"%s\":%" PRIu64, kind ? "," : "\"kinds\":{", kinds[kind], PEEK(usage->kinds[kind]));
  printf("}}");
}

static void print_card(unsigned index, const struct schedule *schedule) {
  const struct card *card = &machine->cards[index];
  char uuid[UUID_TEXT];
  uuid_text(card->uuid, uuid);
  printf("{\"index\":%u,\"uuid\":\"%s\",", index, uuid);
  uint64_t used_bytes = memory_used(index);
  field("totalBytes", card->bytes);
  field("usedBytes", used_bytes);
  field("peakBytes", max64(card->peak_bytes, used_bytes));
  field("freeBytes", memory_free(index));
  field("busyNs", schedule->busy_ns);
  field("contextsMade", card->contexts_made);
  field("managedOverasks", card->managed_overasks);
  printf("\"nvmlOpen\":%s,\"processes\":[", machine_byte_is_locked(LOCK_CARDS + index) ? "true" : "false");
  for (unsigned i = 0, printed = 0; i < machine->slots_used; i++) {
    const struct slot *slot = live_slot(i);
    if (!slot || !(slot->usage[index].peak_bytes || slot->usage[index].contexts || memory_listed(slot, index)))
      continue;
    if (printed++) printf(",");
    print_process(slot, index, schedule);
  }
  printf("]}");
}

bool print_truth(char **arguments) {
  static struct schedule schedules[CARDS];
  for (unsigned card = 0; card < machine->card_count; card++) schedule_view(card, &schedules[card]);
  printf("{\"nowNs\":%" PRIu64 ",\"cards\":[", schedules[0].now_ns);
  for (unsigned card = 0; card < machine->card_count; card++) {
    if (card) printf(",");
    print_card(card, &schedules[card]);
  }
  printf("],\"faults\":[");
  for (unsigned i = 0; i < min64(machine->fault_count, FAULTS); i++) {
    const struct fault *fault = &machine->faults[i];
    printf("%s{", i ? "," : "");
    field("seen", fault->seen);
    field("struck", fault->applied);
    printf("\"call\":\"%s\"}", fault->call);
  }
  printf("]}\n");
  return true;
}

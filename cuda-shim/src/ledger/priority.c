#include "ledger/priority.h"
#include "ledger/record.h"

#include <unistd.h>

static uint64_t word_of(uint64_t identity, enum priority_setting priority) { return identity << 2 | priority; }

unsigned priorities_read(const char *ledger_path, uint64_t identity, struct priorities *priorities) {
  uint64_t words[SOURCES];
  unsigned found = 0;
  if (identity == ABANDONED || !record_fetch(ledger_path, offsetof(struct record, priorities), words, sizeof words))
    return 0;
  for (unsigned source = SOURCE_SET_LIMIT; source < SOURCES; source++) {
    enum priority_setting priority = words[source] & 3;
    if (words[source] == word_of(identity, priority)) priorities->from[source] = priority, found |= 1u << source;
  }
  return found;
}

bool priority_write(const struct ledger *ledger, enum source source, enum priority_setting priority) {
  uint64_t word = word_of(LOAD(&ledger->file->header.identity), priority), written = 0;
  size_t offset = offsetof(struct record, priorities) + source * sizeof word;
  int fd = ledger_open_record(ledger);
  if (fd < 0) return false;
  record_write(fd, offset, &word, sizeof word);
  record_read(fd, offset, &written, sizeof written);
  close(fd);
  return written >> 2 == word >> 2;
}

void priorities_take_installed(struct priorities *priorities, const struct level *level) {
  if (level->group.kind == GROUP_USER) *priorities = (struct priorities){0};
  if (*level->group.installed_conf) priorities->from[SOURCE_INSTALLED] = level_installed_priority(level);
}

enum priority_setting priorities_take_brought(struct priorities *priorities, const struct level *level, bool is_idle,
                                              enum priority_setting brought) {
  enum priority_setting *taken = &priorities->from[SOURCE_ENVIRONMENT];
  bool is_pod = level->group.kind == GROUP_POD;
  if (is_idle && level->group.kind != GROUP_BESIDE) *taken = PRIORITY_UNSET;
  // A run's ledger is made with its priority as set-limit's.
  bool is_replaced = priorities->from[SOURCE_SET_LIMIT] && !is_pod && level->group.kind != GROUP_RUN;
  if (!*taken && !is_replaced && !priorities->from[SOURCE_INSTALLED]) *taken = brought;
  return brought == *taken ? PRIORITY_UNSET : brought;
}

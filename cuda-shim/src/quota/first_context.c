#include "quota/first_context.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

// The trial is a lock on a byte of the ledger, so it ends with its process. One that is stopped, or slow, is waited for
// only so long; the waiters then choose another among themselves. In the end they go ahead together, at a guess that
// may refuse some that fit, so that comes only after longer than a driver takes.
#define PATIENCE (2 * SECOND)
enum { ROUNDS = 15 };

// The outermost group that has a limit, and does not know the cost.
static bool find_untried(struct card *card, struct ledger_entry *found) {
  card_lock(card);
  const struct ledger_entry *entry = card->entries, *end = card->entries_end;
  while (entry < end && (entry_limit(entry) == UNLIMITED || LOAD(&entry->device->context_cost))) entry++;
  if (entry < end) *found = *entry;
  card_unlock(card);
  return entry < end;
}

int first_context_begin(struct card *card) {
  struct ledger_entry entry = {0};
  if (!find_untried(card, &entry)) return NO_TRIAL;

  int saved = errno, fd = ledger_reopen(&entry.member->ledger), trial = NO_TRIAL;
  for (uint64_t start = now_ns(), round = 0; fd >= 0 && round < ROUNDS; round = (now_ns() - start) / PATIENCE) {
    bool won = byte_lock(fd, FIRST_CONTEXT_LOCKS + round * LEDGER_DEVICES + entry.index, F_WRLCK);
    if (LOAD(&entry.device->context_cost)) break;
    if (won) trial = fd;
    if (won || (errno != EAGAIN && errno != EACCES)) break;
    sleep_ns(5 * MILLISECOND);
  }
  if (trial == NO_TRIAL) first_context_end(fd);
  errno = saved;
  return trial;
}

// Closing is not enough: a child that was forked meanwhile has the file open too.
void first_context_end(int trial) {
  if (trial < 0) return;
  int saved = errno;
  fcntl(trial, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
  close(trial);
  errno = saved;
}

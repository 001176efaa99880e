// What happens when a claim does not fit at once.
#include "base/clock.h"
#include "base/log.h"
#include "ledger/liveness.h"
#include "ledger/snapshot.h"
#include "quota/charges.h"
#include "quota/holders.h"
#include "quota/overhead.h"

#include <stdlib.h>

#define LONGEST_WAIT (100 * MILLISECOND)
#define RECENT (100 * MILLISECOND) // a group at its limit may be refused in a loop
#define LOG_INTERVAL (10 * SECOND)

struct pending_claim {
  struct claim *claim;
  struct card *card;
  enum kind kind;
  uint64_t bytes, worst_bytes;
  // As of the last try:
  struct ledger_entry entry;
  uint64_t shortfall_bytes, overhead_bytes;
  bool never_fits; // it would not fit in an empty group
  bool own_cap;    // only this process's own refunds could help
};

static bool try_claim(struct pending_claim *pending) {
  struct card *card = pending->card;
  card_lock(card);
  // A try that fails would still show as a call in flight, and keep others waiting.
  bool fits = !shortfall_of(card, pending->bytes) &&
              claim_take(pending->claim, card, pending->kind, pending->bytes, pending->worst_bytes);
  // With no limit, a size beyond what the ledger can count is the driver's to refuse.
  if (!fits && !card_is_limited(card)) fits = claim_take(pending->claim, card, pending->kind, 0, pending->worst_bytes);
  pending->entry = card->entry;
  pending->shortfall_bytes = shortfall_of(card, pending->bytes);
  pending->overhead_bytes = card->held_bytes[KIND_OVERHEAD] + card->unreported_bytes;
  pending->never_fits = pending->bytes > min64(min64(group_limit(card), own_limit(card)), MEMORY_MAX_BYTES);
  pending->own_cap = plus(card->charged_bytes, pending->bytes) > plus(own_limit(card), card->pending_bytes);
  card_unlock(card);
  return fits;
}

uint64_t claim_quiet_mark(const struct claim *claim) {
  const struct card *card = claim->card;
  if (!claim_is_alone(claim)) return 0;
  // Other processes matter only where no sample will put a wrong reading right.
  if (claim->kind != KIND_OVERHEAD && !charge_overhead_is_estimated(card)) return card->calls + UINT64_C(1);
  uint64_t sequence = head_sequence(pair_load(&card->entry.device->head));
  return holders_in_flight(&card->entry) > claim->pending_bytes ? 0 : card->calls + sequence + 1;
}

static bool worth_waiting(const struct pending_claim *pending) {
  return !pending->own_cap && holders_in_flight(&pending->entry) >= pending->shortfall_bytes;
}

static bool await_calls(struct pending_claim *pending) {
  uint32_t *calls = NULL;
  uint64_t start = now_ns(), waited = 0;
  bool fits = false;
  // A call can end between a try and the check of what is in flight, so give up only after two checks find nothing.
  for (int idle = 0; idle < 2 && waited < LONGEST_WAIT && !fits; fits = try_claim(pending)) {
    idle = worth_waiting(pending) ? 0 : idle + 1;
    if (idle) continue;
    if (!calls) holders_watch_calls(&pending->entry, calls = calloc(LEDGER_SLOTS, sizeof *calls), false);
    sleep_ns(min64(waited / 4 + 10 * MICROSECOND, 2 * MILLISECOND));
    waited = now_ns() - start;
  }
  if (!fits && waited >= LONGEST_WAIT) {
    holders_watch_calls(&pending->entry, calls, true);
    process_sweep(pending->card->process, SWEEP_ALL); // one of them may have been killed meanwhile
    fits = try_claim(pending);
  }
  free(calls);
  return fits;
}

// Tries the cheapest steps first. Trimming comes late, since it slows the application's next allocations.
static bool make_room(struct pending_claim *pending) {
  struct card *card = pending->card;
  while (LOAD(&card->paused_until_ns) && now_ns() < LOAD(&card->paused_until_ns)) sleep_ns(50 * MICROSECOND);
  if (try_claim(pending)) return true;
  if (pending->never_fits) return false;
  process_sweep(card->process, SWEEP_ALL);
  overhead_refresh(card, TRIM_NOTHING);
  if (try_claim(pending)) return true;
  overhead_refresh(card, TRIM_ALL);
  if (try_claim(pending)) return true;
  if (pending->overhead_bytes + holders_in_flight(&pending->entry) >= pending->shortfall_bytes)
    overhead_reconcile_if_moved(card, RECENT);
  return try_claim(pending) || await_calls(pending);
}

COLD bool quota_make_room(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes,
                          uint64_t worst_bytes) {
  int saved = errno;
  bool made = make_room(
      &(struct pending_claim){.claim = claim, .card = card, .kind = kind, .bytes = bytes, .worst_bytes = worst_bytes});
  errno = saved;
  return made;
}

static void record(struct ledger_device *device, const struct ledger_refusal *refusal) {
  device->refusals[ADD(&device->counters[COUNT_REFUSALS], 1) % LEDGER_REFUSALS] = *refusal;
}

COLD void quota_refuse(struct card *card, enum kind kind, uint64_t bytes, uint64_t charged_bytes) {
  struct process *process = card->process;
  uint64_t now = coarse_now_ns(), date = date_ms();
  card_lock(card);
  struct ledger_refusal refusal = {date, bytes, minus(group_used(card), charged_bytes), card->entry.member->slot->pid,
                                   kind};
  record(card->entry.device, &refusal);
  for (unsigned i = 0; i < card->tally_count; i++) record(card->tallies[i].device, &refusal);
  bool own = own_limit(card) < group_limit(card) && plus(card->charged_bytes, bytes) > own_limit(card);
  uint64_t limit = own ? own_limit(card) : group_limit(card),
           used = own ? minus(card->charged_bytes, charged_bytes) : refusal.used_bytes;
  bool logs = !process->logged_ns || now - process->logged_ns >= LOG_INTERVAL;
  if (logs) process->logged_ns = now;
  card_unlock(card);

  char name[UUID_TEXT];
  uuid_format(&card->uuid, name);
  log_line(logs ? LOG_WARNING : LOG_DEBUG,
           "refused %llu MiB (%s) on %.12s: %s uses %llu of its %llu MiB; see `vgpu-ctl status`",
           (unsigned long long)(round_up(bytes, MiB) / MiB), kind == KIND_OVERHEAD ? "a context" : kind_names[kind],
           name, own ? "this process" : "the group", (unsigned long long)(used / MiB),
           (unsigned long long)(limit / MiB));
}

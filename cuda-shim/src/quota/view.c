// The one view behind every CUDA, NVML and Vulkan query.
#include "base/clock.h"
#include "ledger/liveness.h"
#include "quota/charges.h"
#include "quota/overhead.h"

// A process that only watches, such as nvidia-smi, has no tick to drop the dead.
static COLD void sweep_now_and_then(struct process *process) {
  uint64_t now = coarse_now_ns(), last = LOAD(&process->swept_ns);
  if (now - last >= 100 * MILLISECOND && CAS(&process->swept_ns, &last, now)) process_sweep(process, SWEEP_ALL);
}

// Whether all its ledgers are in use by all their members.
static bool card_is_settled(const struct card *card) {
  for (const struct ledger_entry *entry = card->entries; entry < card->entries + card->entry_count; entry++)
    if (entry->former || !entry_is_current(entry)) return false;
  return true;
}

// The card's free memory plus the group's charges. The group's own calls leave it as it is, so it moves only when
// memory comes or goes unseen: a module, a pool that shrinks, a process that dies, or a neighbour. With the lock held.
static inline uint64_t balance(const struct card *card, uint64_t free_bytes) { return free_bytes + group_used(card); }

// Finds out whose memory it was, by the cheapest means that explains the change. Drops the lock meanwhile.
static COLD void catch_up(struct card *card, enum api api, uint64_t free_bytes) {
  card_unlock(card);
  overhead_refresh(card, TRIM_NOTHING);
  card_lock(card);
  if (balance(card, free_bytes) == card->balances[api]) return;
  bool samples = card->has_figure || card->unverified_bytes > card->lasting_unverified_bytes;
  card_unlock(card);
  process_sweep(card->process, SWEEP_ALL);
  bool explained = !samples || overhead_reconcile_fully(card);
  card_lock(card);
  if (explained) card->balances[api] = balance(card, free_bytes);
}

struct view quota_view(struct card *card, enum api api, uint64_t total_bytes, uint64_t free_bytes) {
  if (UNLIKELY(LOAD(&card->process->tick) == TICK_NONE)) sweep_now_and_then(card->process);
  card_lock(card);
  if (UNLIKELY(!card_is_settled(card))) card_unlock(card), process_sweep(card->process, 0), card_lock(card);
  uint64_t tightest = card_limit(card);
  bool checks_balance = free_bytes != NO_FIGURE && tightest != UNLIMITED && card->in_use;
  if (checks_balance && UNLIKELY(balance(card, free_bytes) != card->balances[api])) catch_up(card, api, free_bytes);
  const struct ledger_entry *fullest = card_fullest_entry(card);
  uint64_t room = tightest == UNLIMITED ? UNLIMITED : min64(minus(entry_ceiling(fullest), entry_used(fullest)), tightest);
  uint64_t page = max64(card->page_bytes, USUAL_PAGE_BYTES);
  card_unlock(card);

  room = min64(room, min64(free_bytes, total_bytes));
  ASSERT(room <= tightest);
  // Programs divide by the total, and Vulkan has no empty heap: so a denied card shows one page, in use.
  return (struct view){.limited = tightest != UNLIMITED,
                       .denied = !tightest,
                       .total_bytes = min64(tightest ? tightest : USUAL_PAGE_BYTES, total_bytes),
                       .free_bytes = round_down(room, page),
                       .unusable_bytes = room & (page - 1)};
}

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

// What all of a process's groups come to on a card.
struct standing {
  uint64_t limit_bytes, room_bytes; // the least of each
  uint64_t used_bytes;              // as group_used
  bool is_moving;                   // to a new ledger, or others still are
};

// In one pass, since some programs ask before every allocation.
static INLINE struct standing standing_on(const struct card *card) {
  struct standing standing = {UNLIMITED, UNLIMITED, 0, false};
  EACH_ENTRY (entry, card) {
    uint64_t limit = entry_limit(entry), used = entry_used(entry);
    standing.is_moving |= entry->former || !entry_is_current(entry);
    if (standing.limit_bytes == UNLIMITED) standing.used_bytes = used;
    if (limit == UNLIMITED) continue;
    standing.limit_bytes = min64(standing.limit_bytes, limit);
    standing.room_bytes =
        min64(standing.room_bytes, minus(limit, used + entry->unreported_bytes + entry->unmoved_bytes));
  }
  return standing;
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
  struct standing standing = standing_on(card);
  bool checks_balance = free_bytes != NO_FIGURE && standing.limit_bytes != UNLIMITED && card->in_use;
  if (UNLIKELY(standing.is_moving || (checks_balance && free_bytes + standing.used_bytes != card->balances[api]))) {
    if (standing.is_moving) card_unlock(card), process_sweep(card->process, 0), card_lock(card);
    if (checks_balance) catch_up(card, api, free_bytes);
    standing = standing_on(card);
  }
  uint64_t tightest = standing.limit_bytes, room = standing.room_bytes;
  uint64_t unreserved = free_bytes == NO_FIGURE ? UNLIMITED : lease_room(card, free_bytes);
  if (UNLIKELY(card->is_barred)) tightest = room = 0;
  uint64_t page = max64(card->page_bytes, USUAL_PAGE_BYTES);
  card_unlock(card);

  room = min64(min64(room, unreserved), min64(free_bytes, total_bytes));
  ASSERT(room <= tightest);
  // Programs divide by the total, and Vulkan has no empty heap: so a denied card shows one page, in use.
  return (struct view){.limited = tightest != UNLIMITED || unreserved != UNLIMITED,
                       .denied = !tightest,
                       .total_bytes = min64(tightest ? tightest : USUAL_PAGE_BYTES, total_bytes),
                       .free_bytes = round_down(room, page),
                       .unusable_bytes = room & (page - 1)};
}

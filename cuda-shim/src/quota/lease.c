#include "quota/lease.h"
#include "base/clock.h"
#include "pacing/pacing.h"
#include "quota/charges.h"
#include "quota/neighbours.h"
#include "quota/own_notice.h"

#define TERM (40 * MILLISECOND) // until the moment when things are settled, while anyone else may care
#define QUIET_IDLE (5 * SECOND) // and while nobody does: after the last call, and at most
#define QUIET_TERM (30 * SECOND)
#define VIEW_AGE (5 * MILLISECOND)
#define MARGIN_BYTES (64 * MiB) // by which the published use is kept low
enum { ROOM_PER_CHUNK = 16, RESERVE_PER_CHUNK = 4, MOST_REVERSALS = 2 };

static uint64_t freeing_bytes(const struct card *card) { return minus(card->pending_bytes, card->reserved_bytes); }

// What is surely on the card, and will stay there until a hook hears of it. A pool gives back what it does not need
// at any synchronisation. Of managed memory this is only what may be there, so it is published apart from the use.
static uint64_t present_bytes(const struct card *card, enum kind kind) {
  uint64_t bytes = card->held_bytes[kind];
  if (kind == KIND_MANAGED) bytes = min64(bytes, card->lease.unlisted_bytes);
  if (kind == KIND_POOL) bytes = min64(bytes, max64(card->lease.pooled_bytes[kind], card->lease.pools_keep_bytes));
  if (kind == KIND_VIRTUAL) bytes = minus(bytes, card->unlisted_bytes);
  if (kind == KIND_OVERHEAD) bytes = minus(bytes, card->unverified_bytes);
  return bytes;
}

// The frees in flight may be of any kind.
static uint64_t sure_bytes(const struct card *card, enum kind kind) {
  return minus(present_bytes(card, kind), freeing_bytes(card));
}

static uint64_t all_sure_bytes(const struct card *card) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += kind == KIND_MANAGED ? 0 : present_bytes(card, kind);
  return minus(bytes, freeing_bytes(card));
}

static uint64_t published_bytes(const struct card *card) {
  uint64_t bytes = 0;
  for (unsigned kind = 0; kind < KINDS; kind++) bytes += kind == KIND_MANAGED ? 0 : card->lease.published_bytes[kind];
  return bytes;
}

// Has the tick settle the card soon, unless nobody would notice.
static void begin_term(struct card *card) {
  struct lease *lease = &card->lease;
  if (lease->settle_ns || (lease->room.is_quiet && !card->reserve_level_count)) return;
  STORE(&lease->settle_ns, now_ns() + TERM);
  own_use(card)->settles_ns = clock_ns(CLOCK_REALTIME) + TERM;
  pacing_wake(card->process);
}

// The least that the lease can be cut to.
static uint64_t needed_bytes(const struct card *card) {
  uint64_t trials = minus(card->exposed_bytes, card->pending_bytes);
  return card->making_bytes ? card->lease.bytes : minus(card->charged_bytes, freeing_bytes(card)) + trials;
}

static void publish(struct card *card) {
  struct notice_use *use = own_use(card);
  uint64_t bytes = published_bytes(card), was = use->added_bytes - use->removed_bytes;
  use->added_bytes += minus(bytes, was);
  use->removed_bytes += minus(was, bytes);
  use->lease_bytes = card->lease.bytes;
  use->managed_bytes = card->lease.published_bytes[KIND_MANAGED];
  use->unlisted_bytes = use->managed_bytes ? card->lease.unlisted_bytes : 0;
  use->settled_used_bytes = use->settles_ns ? all_sure_bytes(card) : 0;
  use->settled_lease_bytes = use->settles_ns ? needed_bytes(card) : 0;
  own_notice_write(card->process);
}

static void set_marks(struct card *card, enum kind kind, uint64_t headroom_bytes) {
  struct lease *lease = &card->lease;
  lease->raise_at_bytes[kind] = kind == KIND_MANAGED ? UNLIMITED : plus(card->held_bytes[kind], headroom_bytes);
  if (kind != KIND_POOL) return;
  uint64_t published = lease->published_bytes[kind];
  lease->lower_pooled_at_bytes = published > lease->pools_keep_bytes ? published : 0;
  lease->raise_pooled_at_bytes = plus(max64(lease->pooled_bytes[kind], published), headroom_bytes);
}

// The queue counts unpublished use twice: in the lease, and in the card's use. That must not keep a job from the last
// of the room.
static bool must_publish_exactly(const struct room *room) {
  return room->is_awaited && room->spare_bytes < (int64_t)(ROOM_PER_CHUNK * MARGIN_BYTES);
}

// A process that frees and allocates in a loop stays at its low figure for the rest of the term.
COLD void use_review(struct card *card, enum kind kind) {
  struct lease *lease = &card->lease;
  uint64_t sure = sure_bytes(card, kind), was = lease->published_bytes[kind];
  uint64_t margin = must_publish_exactly(&lease->room) ? 0 : MARGIN_BYTES;
  bool falls = sure<was, rises = sure> was + margin + margin / 2;
  if (rises && lease->has_fallen) lease->reversals++, lease->has_fallen = false;
  bool is_pinned = margin && lease->reversals > MOST_REVERSALS;
  if (falls || (rises && !is_pinned)) lease->published_bytes[kind] = minus(sure, margin);
  set_marks(card, kind, is_pinned ? UNLIMITED : margin / 2);
  if (!margin) lease->raise_at_bytes[kind] = minus(lease->raise_at_bytes[kind], freeing_bytes(card));
  bool was_in_term = lease->settle_ns;
  if (lease->published_bytes[kind] != sure || falls || kind != KIND_OVERHEAD) begin_term(card);
  lease->has_fallen |= falls;
  if (falls && margin && !is_pinned) lease->bytes = min64(lease->bytes, needed_bytes(card) + lease->chunk_bytes);
  if (lease->published_bytes[kind] != was || was_in_term != !!lease->settle_ns) publish(card);
}

COLD void use_review_managed(struct card *card, uint64_t unlisted_bytes) {
  struct lease *lease = &card->lease;
  uint64_t was_unlisted = lease->unlisted_bytes, was = lease->published_bytes[KIND_MANAGED];
  lease->unlisted_bytes = unlisted_bytes;
  lease->published_bytes[KIND_MANAGED] = sure_bytes(card, KIND_MANAGED);
  if (unlisted_bytes != was_unlisted || lease->published_bytes[KIND_MANAGED] != was) publish(card);
}

COLD void lease_settle(struct card *card, bool lapses) {
  struct lease *lease = &card->lease;
  for (unsigned kind = 0; kind < KINDS; kind++) {
    lease->published_bytes[kind] = sure_bytes(card, kind);
    set_marks(card, kind, 0);
  }
  // What is held past the lease, the driver has taken already.
  lease->bytes = max64(lapses ? min64(lease->bytes, needed_bytes(card)) : lease->bytes, card->charged_bytes);
  lease->reversals = lease->has_fallen = 0;
  lease->peak_bytes = lease->bytes;
  STORE(&lease->settle_ns, 0);
  own_use(card)->settles_ns = 0;
  if (card->pending_bytes || card->exposed_bytes) begin_term(card);
  publish(card);
}

// The other processes of a reserve that may be passed need its leases back as soon as the card fills.
static bool is_lease_wanted(const struct card *card) {
  return !card->lease.room.is_quiet || (card->reserve_level_count && !card->lease.room.cap);
}

uint64_t leases_settle_due(struct process *process) {
  uint64_t next = UINT64_MAX;
  for (struct card *card = process->cards; card < process->cards + LOAD(&process->card_count); card++) {
    uint64_t due = LOAD(&card->lease.settle_ns);
    if (due && due <= now_ns()) card_lock(card), lease_settle(card, is_lease_wanted(card)), card_unlock(card);
    next = min64(next, LOAD(&card->lease.settle_ns) ?: UINT64_MAX);
  }
  return next;
}

void charge_pooled(struct card *card, enum kind kind, int64_t bytes) {
  struct lease *lease = &card->lease;
  lease->pooled_bytes[kind] += bytes;
  uint64_t live = lease->pooled_bytes[KIND_POOL];
  if (UNLIKELY(bytes < 0 ? live < lease->lower_pooled_at_bytes : live > lease->raise_pooled_at_bytes))
    use_review(card, KIND_POOL);
}

void charge_pools_keep(struct card *card, uint64_t bytes) {
  if (bytes == card->lease.pools_keep_bytes) return;
  card->lease.pools_keep_bytes = bytes;
  use_review(card, KIND_POOL);
}

// Reads the others, with the lock dropped. The room is beyond the charge as it is afterwards.
static struct room look(struct card *card, uint64_t free_bytes) {
  struct section section = section_begin();
  uint32_t calls = card->calls;
  uint64_t sure = all_sure_bytes(card), added = own_use(card)->added_bytes;
  struct neighbours neighbours;
  neighbours_read(&neighbours, card, free_bytes);
  // Our other threads' calls may have come between the readings, as anyone's may.
  bool is_still = calls == card->calls && !card->pending_bytes;
  uint64_t used = is_still ? min64(sure, all_sure_bytes(card)) : minus(added, own_use(card)->removed_bytes);
  struct room room = neighbours_room(&neighbours, card, used);
  if (!is_still) room.passing_bytes += minus(card->charged_bytes, used);
  card->lease.room = room;
  card->lease.looked_ns = coarse_now_ns();
  card->lease.looked_free_bytes = free_bytes;
  card->lease.looked_calls = card->calls;
  section_end(section);
  return room;
}

void lease_tick(struct card *card) {
  struct lease *lease = &card->lease;
  uint64_t now = now_ns();
  card_lock(card);
  bool is_active = card->calls != lease->tick_calls;
  if (is_active) lease->active_ns = now, lease->tick_calls = card->calls;
  // A loop that stays within its lease has no other reason to see that room is kept for a job, or no longer is.
  if (is_active && !lease->room.is_quiet && coarse_now_ns() - lease->looked_ns > 2 * TERM) look(card, NO_FIGURE);
  bool is_exact = lease->bytes == card->charged_bytes && published_bytes(card) == all_sure_bytes(card);
  bool is_due = now - lease->active_ns >= QUIET_IDLE || now - lease->lapsed_ns >= QUIET_TERM;
  bool lapses = is_exact || is_due || !lease->room.is_quiet || lease->bytes < card->charged_bytes;
  if (!lapses) {
    struct room room = look(card, NO_FIGURE);
    lapses = !room.is_quiet || room.cap != own_use(card)->cap;
  }
  if (lapses) own_use(card)->cap = lease->room.cap, lease->lapsed_ns = now, lease_settle(card, true);
  card_unlock(card);
}

uint64_t lease_room(struct card *card, uint64_t free_bytes) {
  const struct lease *lease = &card->lease;
  bool is_fresh = coarse_now_ns() - lease->looked_ns < VIEW_AGE;
  if (LIKELY(is_fresh && lease->room.bytes == ROOM_UNBOUNDED)) return UNLIMITED;
  if (!is_fresh || free_bytes != lease->looked_free_bytes || card->calls != lease->looked_calls) look(card, free_bytes);
  return lease->room.bytes == ROOM_UNBOUNDED ? UNLIMITED : lease->room.bytes > 0 ? (uint64_t)lease->room.bytes : 0;
}

bool card_is_within_reserve(struct card *card, uint64_t uncharged_bytes) {
  for (unsigned i = 0; i < card->reserve_level_count; i++) {
    unsigned level = card->reserve_levels[i];
    const struct ledger_entry *entry = card_entry_at(card, level);
    uint64_t reserve = memory_bytes(card->process->path->levels[level].reserve, card_size(card));
    if (entry && plus(entry_used(entry), uncharged_bytes) <= reserve) return true;
  }
  return false;
}

static uint64_t room_in_limits(const struct card *card) {
  int64_t bytes = entry_room(card_fullest_entry(card));
  return bytes > 0 ? bytes : 0;
}

// Leases inside a reserve that is also the limit take nothing from anyone, so they can be large.
static uint64_t chunk_for(const struct card *card, const struct room *room, uint64_t bytes) {
  if (room->cap && room->is_quiet) return card_limit(card) / RESERVE_PER_CHUNK;
  uint64_t used = card->sampled_used_bytes == NO_FIGURE ? 0 : card->sampled_used_bytes;
  uint64_t spare = minus(card_size(card), max64(used, card->charged_bytes));
  if (!room->is_quiet) spare = room->spare_bytes > 0 ? min64(room->spare_bytes, room->shared_bytes) : 0;
  return round_down(minus(spare, bytes) / ROOM_PER_CHUNK, UNIT_BYTES);
}

static void ask_for(struct card *card, uint64_t bytes, uint64_t since_ns) {
  own_use(card)->asked_bytes = bytes;
  own_use(card)->asked_ns = bytes ? since_ns : 0;
  publish(card);
}

static bool has_room(const struct room *room, uint64_t bytes) { return room->bytes >= (int64_t)bytes; }

static bool may_get_room(const struct room *room, uint64_t bytes) {
  return room->passing_bytes && room->bytes + (int64_t)room->passing_bytes >= (int64_t)bytes;
}

// False if the time is up.
static bool pause_for(struct card *card, uint64_t *deadline_ns, unsigned tries) {
  uint64_t now = now_ns();
  if (!*deadline_ns) *deadline_ns = now + lease_patience(card);
  if (now >= *deadline_ns) return false;
  card_unlock(card);
  sleep_ns(min64(50 * MICROSECOND << min64(tries, 7), *deadline_ns - now));
  card_lock(card);
  return true;
}

static void grant(struct card *card, const struct room *room, uint64_t worst_bytes, uint64_t asked_bytes) {
  struct lease *lease = &card->lease;
  lease->chunk_bytes = chunk_for(card, room, worst_bytes);
  uint64_t more = min64(worst_bytes + lease->chunk_bytes, room->bytes);
  lease->bytes = max64(lease->bytes, min64(card->charged_bytes + more, asked_bytes));
  own_use(card)->cap = room->cap;
  if (!lease->lapsed_ns) lease->lapsed_ns = now_ns();
  if (card->charged_bytes + worst_bytes > lease->peak_bytes) { // it is growing, and not going round a loop
    lease->peak_bytes = lease->bytes;
    lease->reversals = 0;
    for (unsigned kind = 0; kind < KINDS; kind++) set_marks(card, kind, 0);
  }
  begin_term(card);
}

// Of two that ask at once, the earlier waits with its request standing. That holds others back, so a process that was
// refused last time looks before it asks.
static bool negotiate(struct card *card, uint64_t bytes, uint64_t worst_bytes, uint64_t *deadline_ns) {
  struct lease *lease = &card->lease;
  uint64_t since = clock_ns(CLOCK_REALTIME);
  bool asks = !lease->short_ns && (worst_bytes <= card_size(card) || lease->room.is_quiet);
  for (unsigned tries = 0;; tries++) {
    uint64_t chunk = tries > 1 ? 0 : chunk_for(card, &lease->room, worst_bytes) ?: MARGIN_BYTES;
    uint64_t most = max64(lease->bytes, card->charged_bytes) + worst_bytes;
    uint64_t asked = asks ? min64(most + chunk, max64(most, card->charged_bytes + room_in_limits(card))) : 0;
    if (asked != own_use(card)->asked_bytes) ask_for(card, asked, since);
    if (asks && !LOAD(&card->process->notice->is_published))
      card_unlock(card), own_notice_keep(card->process), card_lock(card);
    struct room room = look(card, NO_FIGURE);
    if (has_room(&room, bytes)) {
      if (asks) grant(card, &room, worst_bytes, asked);
      if (lease_covers(card, bytes) && (asks || !has_room(&room, worst_bytes))) return true;
      if (!has_room(&room, worst_bytes)) worst_bytes = bytes;
      asks = true;
      continue;
    }
    if (!bytes) return true;
    if (!may_get_room(&room, bytes)) return false;
    worst_bytes = bytes;
    asks = !room.earliest_ask_ns || room.earliest_ask_ns > since;
    if (!asks && own_use(card)->asked_bytes) ask_for(card, 0, 0);
    if (!pause_for(card, deadline_ns, tries)) return false;
  }
}

COLD bool lease_extend(struct card *card, uint64_t bytes, uint64_t worst_bytes, uint64_t *deadline_ns) {
  struct lease *lease = &card->lease;
  if (card->is_barred || bytes > MEMORY_MAX_BYTES) return !bytes;
  worst_bytes = max64(bytes, min64(min64(worst_bytes, room_in_limits(card)), card_size(card)));
  for (;; card_unlock(card), sleep_ns(50 * MICROSECOND), card_lock(card)) {
    // On a full card, calls that may need nothing come in a stream.
    bool was_short = lease->short_ns && (lease->is_asking || now_ns() - lease->short_ns < TERM);
    if (lease_covers(card, worst_bytes) || (was_short && (!bytes || lease_covers(card, bytes)))) return true;
    if (!lease->is_asking) break;
  }
  lease->is_asking = true;
  lease->is_patient = card_is_within_reserve(card, bytes);
  bool covers = negotiate(card, bytes, worst_bytes, deadline_ns);
  lease->is_asking = false;
  lease->short_ns = lease_covers(card, worst_bytes) ? 0 : now_ns();
  if (own_use(card)->asked_bytes) ask_for(card, 0, 0);
  return covers;
}

COLD bool lease_covers_growth(struct card *card) {
  lease_settle(card, true);
  card->lease.is_patient = card_is_within_reserve(card, 0);
  uint64_t deadline = 0;
  for (unsigned tries = 0;; tries++) {
    struct room room = look(card, NO_FIGURE);
    if (has_room(&room, 0)) return true;
    if (!may_get_room(&room, 0) || !pause_for(card, &deadline, tries)) return false;
  }
}

COLD bool lease_stretch(struct card *card, uint64_t bytes) {
  if (card->lease.room.bytes != ROOM_UNBOUNDED || bytes > MEMORY_MAX_BYTES) return false;
  card->lease.bytes = max64(card->lease.bytes, card->charged_bytes + bytes);
  publish(card);
  return true;
}

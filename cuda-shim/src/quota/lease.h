// A process's lease on a card, and the use that it publishes: what lets others keep their reserves while an allocation
// of ours reads no file. Hold the process's lock for each of these, unless it says otherwise.
//
// The lease is the most that the process may be charged. To raise it, the process publishes what it asks for and then
// reads the others, so of two that race at least one sees the other; the later backs off. It takes a part of the room
// beyond what it needs, and gives that back a moment later.
//
// The published use is a lower bound, kept some way below the truth while the process allocates and frees, so that few
// calls change it. A moment later it is made exact.
//
// While no reserve bears on the process, and none is waited for, nobody needs either, and both are left for longer.
#pragma once

#include "base/clock.h"
#include "quota/process.h"

// Makes the lease cover `bytes` more, and `worst_bytes` if there is room. It drops the lock meanwhile, and waits until
// `*deadline_ns` for room that others are about to give back. Zero there starts the longest wait.
bool lease_extend(struct card *card, uint64_t bytes, uint64_t worst_bytes, uint64_t *deadline_ns);
#define NO_WAIT (&(uint64_t){1})

// For memory that the driver has taken unasked: whether that has left every reserve whole. It drops the lock too.
bool lease_covers_growth(struct card *card);

// The same, with no look at the others. False unless they have no say.
bool lease_stretch(struct card *card, uint64_t bytes);

// What the others leave to this process, as of a moment ago; UNLIMITED if they have no say. `free_bytes` is the
// driver's figure. It may drop the lock.
uint64_t lease_room(struct card *card, uint64_t free_bytes);

// Brings the published use of one kind back within its bounds.
void use_review(struct card *card, enum kind kind);

// Publishes how much managed memory may be on the card, given the card's use that NVML lists for no process.
void use_review_managed(struct card *card, uint64_t unlisted_bytes);

// Makes the published use exact; and with `lapses`, gives back what is leased and unused.
void lease_settle(struct card *card, bool lapses);

// For the tick, without the lock. The second settles the cards whose term is up, and says when the next one's is.
void lease_tick(struct card *card);
uint64_t leases_settle_due(struct process *process);

// Whether the groups' use, and this much more, is within some reserve that the process is inside.
bool card_is_within_reserve(struct card *card, uint64_t uncharged_bytes);

// The longest wait for room that is about to come back.
#define RESERVE_PATIENCE (2 * SECOND)
static inline uint64_t lease_patience(const struct card *card) {
  return card->lease.is_patient ? RESERVE_PATIENCE : 100 * MILLISECOND;
}

static INLINE bool lease_covers(const struct card *card, uint64_t bytes) {
  return card->charged_bytes + bytes <= card->lease.bytes;
}

// Once a free has been announced, and once an allocation has been charged.
static INLINE void use_before_free(struct card *card, enum kind kind) {
  if (UNLIKELY(card->held_bytes[kind] < card->lease.published_bytes[kind] + card->pending_bytes) &&
      card->lease.published_bytes[kind])
    use_review(card, kind);
}

static INLINE void use_after_allocation(struct card *card, enum kind kind) {
  if (UNLIKELY(card->held_bytes[kind] > card->lease.raise_at_bytes[kind])) use_review(card, kind);
}

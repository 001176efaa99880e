// Pacing, as the launch hooks and the tick see it. The process's lock must not be held.
#pragma once

#include "pacing/pacer.h"

struct process;

// What launches must do before they go to the driver.
enum pacing_need {
  PACING_OFF,  // nothing: each is a check and a jump
  PACING_ONCE, // the next CUDA launch finds its context, which may be one that no hook saw made
  PACING_ON,   // each finds its card, and is paced unless that card's flag says otherwise
};
extern uint8_t pacing_on HIDDEN;

// True while the card is in use and no compute limit or priority is in play on it. It is read with no lock.
const bool *pacing_unpaced_flag(const struct card *card);

// For a CUDA launch that has found such a card.
static inline void pacing_note_looked(void) {
  uint8_t once = PACING_ONCE;
  if (UNLIKELY(LOAD(&pacing_on) == once)) CAS(&pacing_on, &once, PACING_OFF);
}

// For when a context turns up that no hook saw made. The next may be on a card that the process has yet to use.
void pacing_expect_unseen_contexts(void);

// Sets pacing_on and the cards' flags, and joins or leaves their turns. The second is for the process's exit.
void pacing_review(void);
void pacing_leave(struct process *process);

// Makes `*pacer` if it is NULL, and gives it to this card and owner. False if the host is out of memory.
bool pacing_attach(struct pacer **pacer, struct card *card, const struct timer *timer, void *owner);

// Returns when the launch may go, or its context has gone. If it then has a timing, put the marks around it, and call
// pacer_end.
void pacing_await(struct launch *launch);

// For the tick: sleeps, but while launches are being paced only briefly; and reads their timings.
void pacing_sleep(struct process *process, uint64_t longest_ns);
void pacing_wake(struct process *process);
void pacing_tick(struct process *process);

// Settles what is complete. Then no event of ours is touched until the resumption, so that a context can be destroyed.
void pacing_pause(void);
void pacing_resume(void);

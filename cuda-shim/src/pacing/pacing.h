// Pacing, as the launch hooks and the tick see it. The process's lock must not be held.
#pragma once

#include "pacing/pacer.h"

struct process;

// While this is false a launch is a check and a jump. It starts true, so that the first launch looks for itself.
extern bool pacing_on HIDDEN;

// Sets pacing_on by whether a compute limit or a priority is in play on any of this process's cards, and joins or
// leaves their turns. The second is for its exit.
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

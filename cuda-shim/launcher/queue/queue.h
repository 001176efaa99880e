// A launcher's part in the queue: it waits, holds its job's reserve, and ends the job if asked. It decides nothing.
//
// One process, the leader, runs the policy for all (lib/scheduling/leader). It reads the launchers' notices and sends
// them orders, and each launcher changes its own notice. A job starts in two steps: it claims its cards, and a leader
// that has seen the claim, and then the room, tells it to start. So two leaders at once can't overbook a card.
#pragma once

#include <stdbool.h>

enum { STATUS_PREEMPTED = 75, STATUS_GAVE_UP = 124 }; // EX_TEMPFAIL; and as timeout(1)

// Whether the command asks for a reserve. The rest is only for one that does.
bool queue_is_wanted(void);

// Returns once the job has its room, or ends the process. `environment` is the command's.
void queue_wait(char **environment);

// Just before the fork; and in the child, once it has the command's environment.
void queue_before_start(void);
void queue_enter_job(void);

// While the command runs: at every SIGCHLD, and twice a second.
void queue_attend(void);

// Once it has ended. True if it was preempted.
bool queue_finish(void);

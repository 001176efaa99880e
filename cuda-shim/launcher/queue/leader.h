// Finding the queue's leader, and starting one if none works. A leader is a process of its own, so that it outlasts the
// wait of the launcher that started it. It ends when nobody waits.
#pragma once

#include <stdbool.h>

// Tells every leader that a notice has changed.
void leaders_wake(void);

// Starts a leader unless one works. False once several that this launcher started have ended without a word.
bool leader_ensure(void);
void leader_was_heard(void);

// All of a job's processes. The launcher adopts the orphans, so none gets away by a new session or a double fork.
#pragma once

void descendants_adopt(void);

// Collects the orphans that have ended.
void descendants_reap(void);

// Sends a signal to each, or none for zero, and returns how many live.
unsigned descendants_signal(int number);

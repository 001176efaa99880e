// Keeping `process->priority` that of the process's path. Both need the `joining` lock.
#pragma once

#include "quota/process.h"

// For a level whose ledger the process is entering: its first there, or one in place of a ledger that was lost.
void priority_enter(struct process *process, unsigned number, const struct member *member, bool is_idle);

// Takes in what set-limit has changed.
void priority_review(struct process *process);

// A process under a hard `ulimit -f` can't make its group's ledger. It may keep the books in its own memory, but only
// while it is the group's one member, or each would have the whole limit.
//
// It locks a byte of an empty file in the ledger's folder, and then sees that there is still no ledger. Any other
// process first has the ledger, and then looks at that byte. So of two that race, at least one sees the other.
#pragma once

#include "ledger/file.h"

// Gives what holds the lock until locks_let_go, or NULL if the process can't be alone.
void *alone_begin(const struct group *group, struct problem *problem);

// For a process that has joined the ledger: waits until one that was alone has moved there too, at its next tick.
bool alone_wait_for_end(const struct group *group, struct problem *problem);

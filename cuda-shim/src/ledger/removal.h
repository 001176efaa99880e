// Removing ledgers that have had their day.
#pragma once

#include "ledger/file.h"

// Removes a ledger, with its record, unless a process is in it or is joining it. With `spares_limits` it also stays if
// set-limit has given it a limit, or if it is a `default` that has a job's peak to show.
void ledger_remove_if_idle(const char *path, bool spares_limits);

// The same for every child that an environment made beside this one, since no command may ever come to do it.
void ledger_remove_idle_siblings(const char *path);

// Removes a ledger that is damaged, or that its members have left, unless the path already leads to a new one.
void ledger_discard(const char *path, int fd);

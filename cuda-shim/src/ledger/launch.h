// What `run` does to a path's ledgers before it starts its command.
#pragma once

#include "settings/path.h"

// Makes the ledger of the last level, if that `is_own`. For root it also links every ledger that has a limit, or may
// get one, and gives the site its key: see settings/folders.h.
bool ledger_prepare_launch(struct path *path, bool is_own, struct problem *problem);

// A process's place in each group on its path. The `joining` lock must be held for all of these.
#pragma once

#include "quota/process.h"

// Joins every level that needs a ledger. False if a limit would be lost.
bool levels_join(struct process *process, struct problem *problem);

// Gives a new card its entries, joining any child that the process's limits there turn out to need.
bool levels_enter_card(struct process *process, struct card *card, uint64_t card_bytes, struct problem *problem);

// Joins the ledger that a level has now, and takes the process's charges there: from the one that it had, if any.
bool level_move(struct process *process, unsigned number, struct problem *problem);

// The same, to a ledger that no other process shares.
bool level_move_to_private(struct process *process, unsigned number);

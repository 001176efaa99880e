// The group's processes on a card, as the ledger has them: see also quota.h. The process's lock must be held.
#pragma once

#include "quota/process.h"

// Counts the changes to the group's charges.
uint64_t holders_changes(const struct card *card);

// How far NVML's figures for them are above their charges: unseen memory that their own ticks have yet to find.
uint64_t holders_unreported(const struct card *card, const struct process_list *list);

// The group's processes on a card, as the ledger has them: see also quota.h. The process's lock must be held.
#pragma once

#include "quota/process.h"

// If this gives the same before and after a census, and not zero, no call of the group's overlapped it.
uint64_t holders_quiet_mark(const struct card *card);

// How far NVML's figures for them are above their charges: unseen memory that their own ticks have yet to find.
uint64_t holders_unreported(const struct card *card, const struct process_list *list);

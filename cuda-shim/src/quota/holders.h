// The group's processes on a card, as the ledger has them: see also quota.h. Hold the process's lock to give a card.
#pragma once

#include "quota/process.h"

// Counts the changes to the group's charges.
uint64_t holders_changes(const struct card *card);

// How far NVML's figures for them are above their charges: unseen memory that their own ticks have yet to find.
uint64_t holders_unreported(const struct card *card, const struct process_list *list);

// What the group's calls in flight may give back, but for those that someone has already waited out.
uint64_t holders_in_flight(const struct ledger_entry *entry);

// Notes each slot's count of calls; the second time, marks those that have not moved: their process may be stopped.
void holders_watch_calls(const struct ledger_entry *entry, uint32_t *calls, bool mark);

// A group's processes on a card, as its ledger has them: see also quota.h. Hold the process's lock to give a card.
#pragma once

#include "quota/process.h"

// As quota_next_holder, in any of the card's groups.
bool holders_next(const struct ledger_entry *entry, unsigned *cursor, struct holder *holder);

// Counts the changes to the charges of all who share a limit with this process.
uint64_t holders_changes(const struct card *card);

// For each group with a limit, notes how far NVML's figures for its processes are above their charges: unseen memory
// that their own ticks have yet to find. `list` may be NULL. False, with none noted, unless holders_changes is still at
// `changes`: a list says nothing of charges that are newer than it.
bool holders_count_unreported(struct card *card, const struct process_list *list, uint64_t changes);

// For each group whose ledger has been replaced, notes what the processes hold that have yet to move to the new one.
void holders_count_unmoved(struct card *card);

// What the group's calls in flight may give back, but for those that someone has already waited out.
uint64_t holders_in_flight(const struct ledger_entry *entry);

// Notes each slot's count of calls; the second time, marks those that have not moved: their process may be stopped.
void holders_watch_calls(const struct ledger_entry *entry, uint32_t *calls, bool mark);

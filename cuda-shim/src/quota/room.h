// What happens when a claim does not fit at once.
#pragma once

#include "quota/process.h"

// As claim_try, but first does all that could make room. Takes the process's lock itself.
bool room_claim(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes);

// Counts, records and logs a refusal. `charged_bytes` of it are still charged, and about to be undone.
void room_refuse(struct card *card, enum kind kind, uint64_t bytes, uint64_t charged_bytes);

// What the group's calls in flight may give back, but for those that someone has already waited out.
uint64_t room_in_flight(const struct ledger_entry *entry);

// For a reading of the whole card's memory around the claim's call. If this gives the same before and after, and not
// zero, no other call of the group's has disturbed it. With the lock held.
uint64_t room_quiet_mark(const struct claim *claim);

// What happens when a claim does not fit at once.
#pragma once

#include "quota/process.h"

// What the group's calls in flight may give back, but for those that someone has already waited out.
uint64_t room_in_flight(const struct ledger_entry *entry);

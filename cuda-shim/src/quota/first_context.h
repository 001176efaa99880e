// A group's first context on a card is made alone. Nobody knows what a context costs until one has been measured, so
// any number that were admitted together at a guess could pass the limit, and would then all be undone.
#pragma once

#include "quota/process.h"

enum { NO_TRIAL = -1 };

// Waits until a context's cost is known, or this caller is the one to find it out. Takes the process's lock itself.
int first_context_begin(struct card *card);

// Give what that returned.
void first_context_end(int trial);

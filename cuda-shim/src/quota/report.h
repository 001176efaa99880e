// Peaks, and a reported run's use over time.
#pragma once

#include "quota/process.h"

// For a group whose total may be at a new height. With the process's lock held.
void report_growth(struct card *card, struct ledger_entry *entry);

// Adds what the process has seen since the last time to the history of each run that wants one.
void report_use(struct card *card);

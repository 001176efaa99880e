// The groups above the job's own, and their memory limits, which may change while it waits.
#pragma once

#include "machine/notice.h"

// Reads them into the notice, as the job's first process would find them.
bool ancestors_read(struct launcher_notice *notice, struct problem *problem);

// Readies their ledgers again, and makes the job's own, as `run` did before the wait.
bool ancestors_prepare_launch(struct problem *problem);

// As `status` names it; NULL if it has no name, or is not one of them.
const char *ancestors_name(uint64_t group);

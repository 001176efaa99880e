// Who uses a card: the share that a capped group has in use, and whether it has a busy neighbour.
#pragma once

#include "pacing/compute_limits.h"

// A limit that is not strict rests while the notices, and NVML where it can tell, show no busy neighbour.
void note_neighbour(struct ledger_budget *budget, bool is_busy, uint64_t now);

// For the tick. The process's lock must not be held.
void check_utilisation_if_due(struct card *card, const struct compute_limits *limits, uint64_t now);

// Checking the events' timings against NVML's utilisation.
//
// The time between two events includes any spent behind another process. NVML knows how long each process really
// ran, but only coarsely and afterwards. So events price each launch, and NVML corrects the prices and the sum.
#pragma once

#include "pacing/compute_limits.h"

// Does the check if it is due and no other process of the group has begun it. Without the process's lock.
void check_utilisation_if_due(struct card *card, uint64_t now);

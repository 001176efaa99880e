// How a device rounds allocations: its page, and its pitch. Neither is documented, so both are measured.
#pragma once

#include "hooks/cuda/state.h"

#define USUAL_PITCH_BYTES 512

// For each new context, before the application has it. Only a device's first is used, so no block is charged by one
// page size and refunded by another. With NULL, or with no room for a block, the usual sizes stay.
void geometry_measure(struct gpu *gpu, CUcontext context);

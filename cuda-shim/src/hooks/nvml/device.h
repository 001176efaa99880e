// The card behind one of NVML's handles.
#pragma once

#include "hooks/hooks.h"
#include "quota/quota.h"

// Gives NULL where the driver's own answer stands; the result is then the hook's, in place of the driver's success.
// `card_bytes` is zero if unknown.
nvmlReturn_t card_behind(nvmlDevice_t device, uint64_t card_bytes, struct card **card);

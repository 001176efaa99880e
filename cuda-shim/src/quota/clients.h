// Contexts and Vulkan devices: see also quota.h.
#pragma once

#include "quota/process.h"

// For a context that was made by a call that we did not see. Gives its estimate.
uint64_t client_adopt(struct card *card);

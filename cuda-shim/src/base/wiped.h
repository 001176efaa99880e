// Memory that a forked child sees as zeros, so that it starts afresh.
#pragma once

#include "base/base.h"

// Gives `*region`, making it first if it is NULL. NULL if the host is out of memory. Only pages in use cost anything.
void *wiped_region(void **region, size_t bytes);

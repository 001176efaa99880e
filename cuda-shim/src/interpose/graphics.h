// Graphics drivers are opened by their API's loader, which then asks dlsym for one entry point. It is given ours.
#pragma once

#include "base/base.h"

// Whether dlsym's answer for this name, in a library's handle, should go through graphics_swap.
bool graphics_is_entry(const char *name);

// What to answer, where dlsym found `found` for the code at `caller`.
void *graphics_swap(const char *name, void *found, const void *caller);

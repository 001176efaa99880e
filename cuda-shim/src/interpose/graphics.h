// A graphics driver is opened by its API's loader, which then looks up one entry point in it. It is given ours.
#pragma once

#include "base/elf.h"

// For a library that has just been loaded. If it is a driver, every look-up of its entry gives ours from now on.
void graphics_redirect(const struct elf *elf);

// For dlsym, which covers a driver whose symbols can't be redirected: whether its answer for this name should be
// swapped, and for what. The code at `caller` asked.
bool graphics_is_entry(const char *name);
void *graphics_swap(const char *name, void *found, const void *caller);

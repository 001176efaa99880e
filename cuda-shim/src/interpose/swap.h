// Swapping by address: where the driver answers with an export that we hook, the caller gets our hook for that very
// export. That picks _v2, _v4 and _ptsz forms as the driver would, with no table of versions.
#pragma once

#include "driver/driver.h"

struct hook {
  void *ours;
  void *const *real; // in the driver's table
  enum library library;
};

// By the export's name; `ours` is NULL if it is not hooked.
struct hook hook_named(const char *name);

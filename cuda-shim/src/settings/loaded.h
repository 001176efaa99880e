// What this process was given when the shim was loaded. For the shim only, not the addon.
#pragma once

#include "base/base.h"

struct loaded {
  bool disabled;       // CUDA_DISABLE_CONTROL: be a pure pass-through
  const char *library; // the absolute path of libvgpu.so
  const char *folder;  // and its folder
  char *home;          // the HOME=… entry, or NULL
  char *settings[];    // copies of our KEY=VALUE variables, then NULL
};

// Async-signal-safe once the library's constructors have run.
const struct loaded *loaded(void);

// What this process was given when the shim was loaded. For the shim only, not the addon.
#pragma once

#include "base/base.h"

struct loaded {
  bool disabled;       // CUDA_DISABLE_CONTROL: be a pure pass-through
  const char *library; // the absolute path of libvgpu.so
  const char *folder;  // and its folder
  char **settings;     // copies of our KEY=VALUE variables, then NULL
  char **environment;  // the same, after the entries for HOME and NVIDIA_VISIBLE_DEVICES
  char *entries[];
};

// Async-signal-safe once the library's constructors have run.
const struct loaded *loaded(void);

// The folder of each libvgpu.so in the process, in the order of loading, then NULL: one block, for the caller to free.
// NULL if the host is out of memory.
char **loaded_library_folders(void);

// Other copies of the shim in this process, of any release. Only the first acts, or everything would be counted twice.
#pragma once

#include "base/elf.h"

static inline bool is_shim(const struct elf *elf) { return elf_function(elf, "vgpu_negotiate_layer"); }

// Whether this copy is the first, and is not turned off.
bool shim_acts(void);

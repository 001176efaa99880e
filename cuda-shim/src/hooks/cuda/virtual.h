// Memory from cuMemCreate, which lives until its last handle and its last mapping have gone.
#pragma once

#include "hooks/cuda/state.h"

struct physical;

// A reference to the memory behind a handle, for a mapping; NULL if it is not charged. With the lock held.
struct physical *physical_refer(struct cuda *cuda, CUmemGenericAllocationHandle handle);

// Drops a reference, and with the last the charge. Without the lock.
void physical_drop(struct cuda *cuda, struct physical *physical);

// What is mapped into an array goes with it: detach it with the lock held, then collect without.
void tiles_detach(struct cuda *cuda, uintptr_t array);
void tiles_collect(struct cuda *cuda);

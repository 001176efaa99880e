// One denoiser's whole life, by OptiX itself or by a replay of its driver calls.
#pragma once

#include "workloads/optix/session.h"

struct frame {
  unsigned width, height;
  CUstream stream;
  bool near_limit; // whether there may be too little room for it
};

// Loads OptiX, which denoiser_run needs.
bool denoiser_load(void);

// Both return whether the denoiser was set up, and release what they took either way.
bool denoiser_run(const struct frame *frame);
bool denoiser_replay(const struct frame *frame);

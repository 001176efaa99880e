// What the workload can do with an open device. Each returns only if all was well.
#pragma once

#include "base/base.h"

enum denoiser { DENOISER_REPLAY, DENOISER_OPTIX, DENOISER_NONE };

struct scene_options {
  uint32_t seed, rounds;
  enum denoiser denoiser;
};

void run_scene(const struct scene_options *options);
void run_probe(void);
void run_cost(uint32_t pairs);

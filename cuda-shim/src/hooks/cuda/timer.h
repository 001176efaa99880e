// Timing launches by events.
#pragma once

#include "abi/cuda.h"
#include "pacing/pacing.h"

// Its owner is a context.
extern const struct timer event_timer HIDDEN;

// Makes the launch's events if need be, and records the first. False if the launch can't be timed.
bool timer_start(const struct launch *launch, CUstream stream);
bool timer_stop(const struct launch *launch, CUstream stream);

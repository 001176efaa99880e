// The one thread of the shim: twice a second it reconciles, and drops dead processes. While launches
// are being paced it also reads their timings.
#pragma once

#include "quota/process.h"

enum tick_state { TICK_NONE, TICK_ASLEEP, TICK_WORKING, TICK_STOPPED };

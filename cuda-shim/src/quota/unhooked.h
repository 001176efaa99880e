// A process whose memory no hook sees, as under OpenGL. It does not say which card it uses, so all are watched.
#pragma once

#include "quota/process.h"

// For the tick: starts to charge the process on each card where NVML has come to list it.
void unhooked_review(struct process *process);

#pragma once

#include "quota/process.h"

// Starts the shim's thread, unless it has been started. The process must have joined its group.
void tick_start(struct process *process);

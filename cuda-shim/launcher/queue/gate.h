// A sweep may start hundreds of runs at once, and each needs a Node for a moment. So one user's take turns at that.
#pragma once

// Waits for a turn, which lasts until this process ends, through any exec. Leaves the time of its arrival in
// VGPU_ARRIVAL_MS. If anything fails, it does not wait.
void gate_pass(void);

// What a shim has charged, beside the driver's truth, for each of CUDA's devices.
#pragma once

#include "simulator/workload.h"
#include "workloads/common/allocations.h"

enum { MOST_DEVICES = 4 };

// Null on a GPU.
extern __typeof__(vgpuSimFailCall) *fail_call;
extern __typeof__(vgpuSimHiddenMemory) *hidden_memory;

struct figures {
  int card; // NVML's index
  uint64_t limit_bytes, charged_bytes, truth_bytes;
  uint64_t slack_bytes; // how far a real driver's own bookkeeping may move the truth
};

void judge_start(int device_count);
struct figures judge_read(CUdevice device);

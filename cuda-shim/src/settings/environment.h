// Our variables, in an array of KEY=VALUE strings that ends with NULL.
#pragma once

#include "base/base.h"

#define MEMORY_VARIABLE "CUDA_DEVICE_MEMORY_LIMIT"
#define COMPUTE_VARIABLE "CUDA_DEVICE_SM_LIMIT"
#define POLICY_VARIABLE "GPU_CORE_UTILIZATION_POLICY"
#define PRIORITY_VARIABLE "VGPU_PRIORITY"
#define TASK_PRIORITY_VARIABLE "CUDA_TASK_PRIORITY"
#define CACHE_VARIABLE "CUDA_DEVICE_MEMORY_SHARED_CACHE"
#define LOG_VARIABLE "LIBCUDA_LOG_LEVEL"
#define DISABLE_VARIABLE "CUDA_DISABLE_CONTROL"
#define VISIBLE_VARIABLE "NVIDIA_VISIBLE_DEVICES"
#define MACHINE_VARIABLE "VGPU_MACHINE_DIR"

// These are not for people to set.
#define RUN_VARIABLE "VGPU_RUN"              // see path.c
#define RESERVE_VARIABLE "VGPU_RESERVE"      // likewise
#define CARDS_VARIABLE "VGPU_CARDS"          // likewise
#define ORIGIN_VARIABLE "VGPU_ORIGIN"        // see site.h
#define REFUSAL_VARIABLE "VGPU_LAST_REFUSAL" // see launcher/closing_line.h
#define SPARE_VARIABLE "VGPU_SPARE_LIBRARY"  // see interpose/exec_environment.c
#define OUTER_VARIABLE "VGPU_OUTER"          // see scopes.h

// The value, or NULL if the variable is absent or empty. Async-signal-safe.
const char *environment_get(char *const *environment, const char *name);

// Whether this KEY=VALUE's variable is there, even empty, which is how a child is rid of a setting. Async-signal-safe.
bool environment_has(char *const *environment, const char *entry);

// Whether this KEY=VALUE is one of the shim's settings. Async-signal-safe.
bool environment_is_setting(const char *entry);

// Whether CUDA_DISABLE_CONTROL is true. Async-signal-safe.
bool environment_disables_control(char *const *environment);

int environment_log_level(char *const *environment, int otherwise);

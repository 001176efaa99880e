// What the threads of one run share: a context, and the count of what they were given.
#pragma once

#include "workloads/optix/pressure.h"

extern struct session {
  CUdevice device;
  CUcontext context;
  uint64_t limit_bytes;
  uint64_t held_bytes; // this and the result are changed atomically
  struct optix_result result;
} session;

struct block {
  CUdeviceptr address; // zero if it holds nothing
  uint64_t bytes;
};

// Loads the driver, and makes its first device's primary context current.
bool session_open(void);
void session_close(void);

// Keeps the first verdict that is given. Returns false.
bool session_end(enum verdict verdict, const char *format, ...) PRINTF(2, 3);
bool session_has_ended(void);

// Whether a driver call succeeded. Out of memory is counted, and any other error fails the run.
bool session_check(const char *call, int status);

// Counts a refusal. Returns false.
bool session_refused(void);

bool session_allocate(struct block *block, uint64_t bytes);
void session_free(struct block *block);

// denoiser.c, replay.c: one denoiser's whole life, by OptiX itself or by a replay of its driver calls.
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

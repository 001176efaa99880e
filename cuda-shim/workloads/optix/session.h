// What the threads of one run share: the driver, its context, and the tally of what they were given.
#pragma once

#include <pthread.h>
#include <stddef.h>

#include "workloads/optix/pressure.h"

#define MIB (UINT64_C(1) << 20)

struct session {
  int (*init)(unsigned flags);
  int (*device_get)(int *device, int ordinal);
  int (*device_uuid)(unsigned char uuid[16], int device);
  int (*context_retain)(void **context, int device);
  int (*context_release)(int device);
  int (*context_set)(void *context);
  int (*memory_info)(size_t *free_bytes, size_t *total_bytes);
  int (*memory_allocate)(unsigned long long *address, size_t bytes);
  int (*memory_free)(unsigned long long address);
  int (*stream_create)(void **stream, unsigned flags);
  int (*stream_synchronize)(void *stream);
  int (*stream_destroy)(void *stream);

  int device;
  void *context;
  uint64_t limit_bytes;

  pthread_mutex_t lock; // guards the rest
  uint64_t held_bytes;
  struct optix_result *result;
};

struct block {
  unsigned long long address; // zero if it holds nothing
  uint64_t bytes;
};

// Loads the driver, and makes its first device's primary context current.
bool session_open(struct session *session);
void session_close(struct session *session);

// Keeps the first verdict that is given. Returns false.
__attribute__((format(printf, 3, 4))) bool session_end(struct session *session, enum optix_verdict verdict,
                                                       const char *format, ...);
bool session_has_ended(struct session *session);

// Whether a driver call succeeded. Out of memory is counted, and any other error fails the run.
bool session_check(struct session *session, const char *call, int status);

// Counts a refusal. Returns false.
bool session_refused(struct session *session);

bool session_allocate(struct session *session, struct block *block, uint64_t bytes);
void session_free(struct session *session, struct block *block);

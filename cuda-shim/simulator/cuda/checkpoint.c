// A process that checkpoints and restores itself. Acting on another process is not simulated.
#include "driver.h"

#include <unistd.h>

static atomic_uint state; // a CUprocessState

bool is_checkpoint_locked(void) { return self && state != CU_PROCESS_STATE_RUNNING; }

CUresult wait_for_driver(void) {
  while (is_checkpoint_locked()) {
    if (state == CU_PROCESS_STATE_FAILED) return CUDA_ERROR_ILLEGAL_STATE;
    sleep_ns(MS);
  }
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

// Opens a call that works while the others are locked out.
#define ENTER_CHECKPOINT()                                                                                             \
  if (!is_checkpoint_locked() && !initialized) return CUDA_ERROR_NOT_INITIALIZED;                                      \
  INJECT_FAULTS();                                                                                                     \
  if (!machine->knobs.checkpoint || pid != getpid()) return CUDA_ERROR_NOT_SUPPORTED;                                  \
  LOCK()

#define FROM(expected)                                                                                                 \
  ENTER_CHECKPOINT();                                                                                                  \
  if (state != expected) return CUDA_ERROR_ILLEGAL_STATE

CUDA(12080, cuCheckpointProcessGetState, int pid, CUprocessState *answer) {
  ENTER_CHECKPOINT();
  return ANSWER(answer, state);
}

CUDA(12080, cuCheckpointProcessLock, int pid, CUcheckpointLockArgs *arguments) {
  FROM(CU_PROCESS_STATE_RUNNING);
  state = CU_PROCESS_STATE_LOCKED;
  initialized = false;
  return CUDA_SUCCESS;
}

CUDA(12080, cuCheckpointProcessCheckpoint, int pid, CUcheckpointCheckpointArgs *arguments) {
  FROM(CU_PROCESS_STATE_LOCKED);
  move_to_host();
  state = CU_PROCESS_STATE_CHECKPOINTED;
  return CUDA_SUCCESS;
}

// A restore that finds no room is final.
CUDA(12080, cuCheckpointProcessRestore, int pid, CUcheckpointRestoreArgs *arguments) {
  FROM(CU_PROCESS_STATE_CHECKPOINTED);
  CUresult result = move_from_host();
  state = result ? CU_PROCESS_STATE_FAILED : CU_PROCESS_STATE_LOCKED;
  return result;
}

CUDA(12080, cuCheckpointProcessUnlock, int pid, CUcheckpointUnlockArgs *arguments) {
  FROM(CU_PROCESS_STATE_LOCKED);
  initialized = true;
  state = CU_PROCESS_STATE_RUNNING;
  return CUDA_SUCCESS;
}

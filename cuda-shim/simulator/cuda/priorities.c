// A simulated card has no stream priorities, and cuda.h gives such a card the range 0 to 0.
#include "driver.h"

CUDA(5050, cuCtxGetStreamPriorityRange, int *least, int *greatest) {
  ENTER();
  IN_CONTEXT();
  if (least) *least = 0;
  if (greatest) *greatest = 0;
  return CUDA_SUCCESS;
}

// The least that shows a limit to hold: its heap figures, an allocation within it, and one past it.
#include "workloads/rtx/rtx.h"

static bool allocate(struct resource *resource, uint64_t bytes) {
  *resource = (struct resource){0};
  return resource_allocate(resource, (VkMemoryRequirements){.size = bytes, .memoryTypeBits = UINT32_MAX}, ON_CARD);
}

void run_probe(void) {
  struct resource within, past;
  if (!allocate(&within, 2 * MiB)) finish(VERDICT_FAIL, "2 MiB was refused: the limit or the card is full");
  // Being given this fails the run. It is never touched, and it is no larger than the heap claims to be.
  allocate(&past, limit_bytes);
  resource_release(&within);

  struct heap_figures heap = gpu_heap(&gpu.chosen);
  if (heap.size > limit_bytes)
    finish(VERDICT_FAIL, "the heap shows %llu MiB under a limit of %llu MiB", in_mib(heap.size), in_mib(limit_bytes));
  if (gpu.chosen.has_budget && (!heap.budget || heap.budget > heap.size))
    finish(VERDICT_FAIL, "a heap of %llu MiB has a budget of %llu MiB", in_mib(heap.size), in_mib(heap.budget));
}

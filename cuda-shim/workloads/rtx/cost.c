// What allocating and freeing costs, for the benchmark to compare with and without a shim.
#include "base/clock.h"
#include "workloads/rtx/rtx.h"

enum { BATCHES = 15, PAIRS = 2000 };

// The best batch, since other work on the machine only ever adds.
void run_cost(void) {
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, 4 * KiB, memory_type(UINT32_MAX, ON_CARD)};
  double best = 1e18;
  for (int batch = 0; batch < BATCHES; batch++) {
    uint64_t start_ns = now_ns();
    for (int i = 0; i < PAIRS; i++) {
      VkDeviceMemory memory;
      VK_CHECK(AllocateMemory, gpu.device, &info, NULL, &memory);
      vk.FreeMemory(gpu.device, memory, NULL);
    }
    double each = (double)(now_ns() - start_ns) / PAIRS;
    if (each < best) best = each;
  }
  printf("{\"event\":\"cost\",\"allocateAndFreeNs\":%.1f}\n", best);
}

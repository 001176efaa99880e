// What allocating and freeing costs, for the benchmark to compare with and without a shim.
#include "base/clock.h"
#include "workloads/rtx/rtx.h"

#include <dlfcn.h>

enum { BATCHES = 15 };

static const char *library_of(void *function) {
  Dl_info info;
  return dladdr(function, &info) ? info.dli_fname : "";
}

// The best batch, since other work on the machine only ever adds.
void run_cost(uint32_t pairs) {
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, 4 * KiB, memory_type(UINT32_MAX, ON_CARD)};
  double best = 1e18;
  for (int batch = 0; batch < BATCHES; batch++) {
    uint64_t start_ns = now_ns();
    for (uint32_t i = 0; i < pairs; i++) {
      VkDeviceMemory memory;
      VK_CHECK(AllocateMemory, gpu.device, &info, NULL, &memory);
      vk.FreeMemory(gpu.device, memory, NULL);
    }
    double each = (double)(now_ns() - start_ns) / pairs;
    if (each < best) best = each;
  }
  printf("{\"event\":\"cost\",\"allocateAndFreeNs\":%.1f,\"allocateIn\":", best);
  print_string(library_of(vk.AllocateMemory));
  fputs(",\"submitIn\":", stdout);
  print_string(library_of(vk.QueueSubmit));
  puts("}");
}

// What calls cost, for the benchmark to compare with and without a shim. Each figure is that of the best batch, since
// other work on the machine only ever adds.
#include "base/clock.h"
#include "workloads/rtx/rtx.h"

#include <sched.h>

enum { BATCHES = 15, PAIRS = 2000 };
enum { SUBMIT_BATCHES = 100, SUBMISSIONS = 16 };

static void print_cost(double ns) { printf("{\"event\":\"cost\",\"ns\":%.1f}\n", ns); }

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
  print_cost(best);
}

// A submission takes twice as long if the driver's own thread happens to be on another.
void keep_to_one_cpu(void) {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(sched_getcpu(), &cpus);
  MUST(sched_setaffinity(0, sizeof cpus, &cpus));
}

// Of one command buffer that holds one barrier. The queue is idle between batches, so that a share never runs out.
void run_submit_cost(void) {
  gpu_begin(VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  gpu_barrier(NULL);
  VK_CHECK(EndCommandBuffer, gpu.commands);
  VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &gpu.commands};
  uint64_t best_ns = UINT64_MAX;
  for (int batch = 0; batch < SUBMIT_BATCHES; batch++) {
    uint64_t start_ns = now_ns();
    for (int i = 0; i < SUBMISSIONS; i++) VK_CHECK(QueueSubmit, gpu.queue, 1, &info, NULL);
    best_ns = min64(best_ns, now_ns() - start_ns);
    VK_CHECK(QueueWaitIdle, gpu.queue);
    sleep_ns(200 * MICROSECOND);
  }
  print_cost((double)best_ns / SUBMISSIONS);
}

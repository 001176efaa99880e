// Queue submissions, which are paced as launches are. With no compute limit or priority in play on a card that the
// process uses, each is a check and a jump.
#include "base/clock.h"
#include "base/log.h"
#include "hooks/vulkan/batches.h"
#include "hooks/vulkan/timer.h"

#include <stdlib.h>

static VkResult submit_below(const struct queue *queue, struct batches batches, VkFence fence) {
  VkResult result = queue->device->submit[batches.call](queue->handle, batches.count, batches.first, fence);
  if (UNLIKELY(result == VK_ERROR_DEVICE_LOST)) STORE(&queue->device->lost, true);
  return result;
}

// After either of these, nothing has been submitted.
static bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static COLD void warn_of_untimed_work(const char *cause) {
  static bool warned;
  if (!__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
    log_line(LOG_WARNING, "no compute share or priority holds for Vulkan work %s, since it can't be timed", cause);
}

// What tells kinds of submission apart. A command buffer's handle would not: programs record them anew for each frame.
static uint64_t shape_of(struct batches batches, VkFence fence) {
  uint64_t shape = !!fence;
  for (uint32_t at = 0; at < batches.count; at++) {
    struct batch batch = batch_at(batches, at);
    shape = shape * 31 + ((uint64_t)batch.commands << 32 | batch.waits << 16 | batch.signals);
  }
  return shape << 1 | 1;
}

// Submits batches that are one launch on each of these members. Even with no semaphore of their own they may wait for
// one, in an earlier submission that had no work to time.
static VkResult submit_launch(struct queue *queue, struct batches batches, VkFence fence, uint32_t members) {
  struct launch launches[VK_MAX_DEVICE_GROUP_SIZE];
  struct marks marks;
  marks.members = 0;
  FOR_EACH_MEMBER(at, members) {
    struct launch *launch = &launches[at];
    *launch = (struct launch){.key = shape_of(batches, fence),
                              .lane = (uintptr_t)queue->handle,
                              .may_wait = true,
                              .pacer = queue_pacer(queue, at)};
    if (launch->pacer) pacing_await(launch);
    if (launch->timing && queue_timer_start(launch, &marks.start[at], &marks.end[at])) marks.members |= 1u << at;
  }

  void *marked = marks.members ? batches_with_marks(batches, &marks) : NULL;
  VkResult result = marked ? submit_below(queue, (struct batches){batches.call, batches.count, marked}, fence)
                           : VK_ERROR_OUT_OF_HOST_MEMORY;
  free(marked);
  // The marks must not be what fails a submission.
  if (is_out_of_memory(result)) marks.members = 0, result = submit_below(queue, batches, fence);

  FOR_EACH_MEMBER(at, members) {
    enum launch_end end = result != VK_SUCCESS      ? LAUNCH_FAILED
                          : marks.members >> at & 1 ? LAUNCH_TIMED
                                                    : LAUNCH_UNTIMED;
    if (launches[at].timing) pacer_end(&launches[at], end, machine_now_ns());
  }
  return result;
}

// A wait for a semaphore must not lie between two marks, so a batch that waits after others begins a new launch. The
// fence of the last one also covers all that the queue was given before it.
static VkResult submit_paced(struct queue *queue, struct batches batches, VkFence fence, uint32_t paced) {
  uint32_t from = 0, members = 0;
  VkResult result = VK_SUCCESS;
  for (uint32_t at = 0; at < batches.count; at++) {
    struct batch batch = batch_at(batches, at);
    if (batch.waits && members) {
      if ((result = submit_launch(queue, batches_between(batches, from, at), NULL, members)) != VK_SUCCESS) break;
      from = at;
      members = 0;
    }
    if (UNLIKELY(batch.is_sealed && batch.commands))
      warn_of_untimed_work("that is protected, or has device masks behind an unknown extension");
    members |= markable_members(batch) & paced;
  }
  if (result == VK_SUCCESS)
    result = submit_launch(queue, batches_between(batches, from, batches.count), fence, members);
  // Vulkan's answer for a submission that has failed and can't be taken back.
  return from && is_out_of_memory(result) ? VK_ERROR_DEVICE_LOST : result;
}

// Copies and video have engines of their own, and are not paced under CUDA either.
static bool can_be_paced(const struct queue *queue) {
  if (!queue->computes || !device_is_counted(queue->device) || LOAD(&queue->device->lost)) return false;
  if (UNLIKELY(!queue->timestamp_bits)) warn_of_untimed_work("on a queue that has no timestamps");
  return queue->timestamp_bits;
}

static NOT_INLINE VkResult submit_slowly(struct queue *queue, struct batches batches, VkFence fence, uint32_t paced) {
  return can_be_paced(queue) ? submit_paced(queue, batches, fence, paced) : submit_below(queue, batches, fence);
}

// A bit for each member on whose card a compute limit or a priority is in play.
static INLINE uint32_t paced_members(const struct device *device) {
  uint32_t paced = 0;
  FOR_EACH_MEMBER(at, device->counted) paced |= (uint32_t)!LOAD(device->members[at].is_unpaced) << at;
  return paced;
}

static INLINE VkResult submit_by_queue(VkQueue handle, struct batches batches, VkFence fence) {
  struct queue *queue = registry_find(&vulkan_queues, handle);
  uint32_t paced = paced_members(queue->device);
  return paced ? submit_slowly(queue, batches, fence, paced)
               : queue->device->submit[batches.call](handle, batches.count, batches.first, fence);
}

// The driver's function, for as long as every device has had the same one. After that, the queue must say whose it is.
static submit_function usual[SUBMIT_CALLS];

#define SUBMIT_HOOK(name, call)                                                                                        \
  static NOT_INLINE VkResult name##_by_queue(VkQueue queue, uint32_t count, const void *batches, VkFence fence) {      \
    return submit_by_queue(queue, (struct batches){call, count, batches}, fence);                                      \
  }                                                                                                                    \
  VkResult name(VkQueue queue, uint32_t count, const void *batches, VkFence fence) {                                   \
    if (UNLIKELY(LOAD(&pacing_on) == PACING_ON)) return name##_by_queue(queue, count, batches, fence);                 \
    return LOAD(&usual[call])(queue, count, batches, fence);                                                           \
  }

SUBMIT_HOOK(vulkan_submit, CALL_SUBMIT)
SUBMIT_HOOK(vulkan_submit_2, CALL_SUBMIT_2)
SUBMIT_HOOK(vulkan_submit_2_khr, CALL_SUBMIT_2_KHR)

static void find_function(struct device *device, enum submit_call call, const char *name, submit_function by_queue) {
  device->submit[call] = (submit_function)device->get_address(device->handle, name);
  submit_function own = device->submit[call], others = NULL;
  if (own && !CAS(&usual[call], &others, own) && others != own) STORE(&usual[call], by_queue);
}

void submit_find_functions(struct device *device) {
  find_function(device, CALL_SUBMIT, "vkQueueSubmit", vulkan_submit_by_queue);
  find_function(device, CALL_SUBMIT_2, "vkQueueSubmit2", vulkan_submit_2_by_queue);
  find_function(device, CALL_SUBMIT_2_KHR, "vkQueueSubmit2KHR", vulkan_submit_2_khr_by_queue);
}

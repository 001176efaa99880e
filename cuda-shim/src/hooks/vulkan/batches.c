#include "hooks/vulkan/batches.h"

#include <stdlib.h>
#include <string.h>

static size_t batch_bytes(struct batches batches) {
  return batches.call == CALL_SUBMIT ? sizeof(VkSubmitInfo) : sizeof(VkSubmitInfo2);
}

struct batches batches_between(struct batches batches, uint32_t from, uint32_t to) {
  return (struct batches){batches.call, to - from, (const char *)batches.first + from * batch_bytes(batches)};
}

// Zero for a structure that we do not know.
static size_t link_bytes(const VkBaseOutStructure *link) {
  switch (link->sType) {
  case VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO: return sizeof(VkDeviceGroupSubmitInfo);
  case VK_STRUCTURE_TYPE_PROTECTED_SUBMIT_INFO: return sizeof(VkProtectedSubmitInfo);
  case VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO: return sizeof(VkTimelineSemaphoreSubmitInfo);
  case VK_STRUCTURE_TYPE_PERFORMANCE_QUERY_SUBMIT_INFO_KHR: return sizeof(VkPerformanceQuerySubmitInfoKHR);
  case VK_STRUCTURE_TYPE_FRAME_BOUNDARY_EXT: return sizeof(VkFrameBoundaryEXT);
  case VK_STRUCTURE_TYPE_LATENCY_SUBMISSION_PRESENT_ID_NV: return sizeof(VkLatencySubmissionPresentIdNV);
  default: return 0;
  }
}

static const VkDeviceGroupSubmitInfo *group_of(const VkSubmitInfo *info) {
  return chain_find(info->pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO);
}

// A batch's device masks must be as many as its command buffers. The application's chain can't be written to, so it is
// copied as far as those. This gives the size of that part, or zero if there is none or it can't be copied.
static size_t chain_bytes(const VkSubmitInfo *info) {
  size_t bytes = 0;
  for (const VkBaseOutStructure *link = info->pNext; link && link_bytes(link); link = link->pNext) {
    bytes += link_bytes(link);
    if (link->sType == VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO) return bytes;
  }
  return 0;
}

// A protected batch takes only protected command buffers, which can't write to memory that the host reads.
static struct batch describe(const VkSubmitInfo *info) {
  const VkProtectedSubmitInfo *protection = chain_find(info->pNext, VK_STRUCTURE_TYPE_PROTECTED_SUBMIT_INFO);
  const VkDeviceGroupSubmitInfo *group = group_of(info);
  struct batch batch = {info->waitSemaphoreCount, info->commandBufferCount, info->signalSemaphoreCount,
                        .members = info->commandBufferCount && !group, // then it runs on the first
                        .is_sealed = protection && protection->protectedSubmit};
  if (!group) return batch;
  for (uint32_t i = 0; i < min64(group->commandBufferCount, batch.commands); i++)
    batch.members |= group->pCommandBufferDeviceMasks[i];
  batch.is_sealed |= group->commandBufferCount != batch.commands || !chain_bytes(info);
  return batch;
}

static struct batch describe_2(const VkSubmitInfo2 *info) {
  struct batch batch = {info->waitSemaphoreInfoCount, info->commandBufferInfoCount, info->signalSemaphoreInfoCount,
                        .is_sealed = info->flags & VK_SUBMIT_PROTECTED_BIT};
  for (uint32_t i = 0; i < batch.commands; i++) batch.members |= info->pCommandBufferInfos[i].deviceMask ?: UINT32_MAX;
  return batch;
}

struct batch batch_at(struct batches batches, uint32_t at) {
  const void *info = batches_between(batches, at, at + 1).first;
  return batches.call == CALL_SUBMIT ? describe(info) : describe_2(info);
}

// The marks that one batch gets.
struct addition {
  const struct marks *marks;
  uint32_t starts, ends; // a bit for each member
};

static uint32_t added_count(struct addition added) {
  return __builtin_popcount(added.starts) + __builtin_popcount(added.ends);
}

static void *take(char **room, size_t bytes) {
  void *taken = *room;
  *room += round_up(bytes, 8);
  return taken;
}

static VkDeviceGroupSubmitInfo *copy_chain(VkSubmitInfo *info, char **room) {
  for (VkBaseOutStructure *link = (void *)info;;) {
    size_t bytes = link_bytes(link->pNext);
    link = link->pNext = memcpy(take(room, bytes), link->pNext, bytes);
    if (link->sType == VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO) return (void *)link;
  }
}

static void add_marks(VkSubmitInfo *info, struct addition added, char **room) {
  VkDeviceGroupSubmitInfo *group = group_of(info) ? copy_chain(info, room) : NULL;
  uint32_t count = info->commandBufferCount + added_count(added), n = 0;
  VkCommandBuffer *commands = take(room, count * sizeof *commands);
  uint32_t *masks = take(room, count * sizeof *masks);
  FOR_EACH_MEMBER(at, added.starts) commands[n] = added.marks->start[at], masks[n++] = 1u << at;
  for (uint32_t i = 0; i < info->commandBufferCount; i++)
    commands[n] = info->pCommandBuffers[i], masks[n++] = group ? group->pCommandBufferDeviceMasks[i] : 1;
  FOR_EACH_MEMBER(at, added.ends) commands[n] = added.marks->end[at], masks[n++] = 1u << at;
  info->commandBufferCount = count;
  info->pCommandBuffers = commands;
  if (group) group->commandBufferCount = count, group->pCommandBufferDeviceMasks = masks;
}

static VkCommandBufferSubmitInfo on_member(VkCommandBuffer commands, uint32_t member) {
  return (VkCommandBufferSubmitInfo){VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO, NULL, commands, 1u << member};
}

static void add_marks_2(VkSubmitInfo2 *info, struct addition added, char **room) {
  uint32_t count = info->commandBufferInfoCount + added_count(added), n = 0;
  VkCommandBufferSubmitInfo *commands = take(room, count * sizeof *commands);
  FOR_EACH_MEMBER(at, added.starts) commands[n++] = on_member(added.marks->start[at], at);
  for (uint32_t i = 0; i < info->commandBufferInfoCount; i++) commands[n++] = info->pCommandBufferInfos[i];
  FOR_EACH_MEMBER(at, added.ends) commands[n++] = on_member(added.marks->end[at], at);
  info->commandBufferInfoCount = count;
  info->pCommandBufferInfos = commands;
}

void *batches_with_marks(struct batches batches, const struct marks *marks) {
  // The second form's entry has room for the first's command buffer and mask, with their padding.
  const size_t entry_bytes = sizeof(VkCommandBufferSubmitInfo);
  size_t own_bytes = batches.count * batch_bytes(batches);
  size_t bytes = own_bytes + 2 * __builtin_popcount(marks->members) * entry_bytes;
  uint32_t last[VK_MAX_DEVICE_GROUP_SIZE] = {0};
  for (uint32_t i = 0; i < batches.count; i++) {
    struct batch batch = batch_at(batches, i);
    bytes += batch.commands * entry_bytes;
    if (batches.call == CALL_SUBMIT) bytes += chain_bytes((const VkSubmitInfo *)batches.first + i);
    FOR_EACH_MEMBER(at, markable_members(batch) & marks->members) last[at] = i;
  }
  void *copy = malloc(bytes);
  if (!copy) return NULL;
  char *room = (char *)memcpy(copy, batches.first, own_bytes) + own_bytes;

  uint32_t started = 0;
  for (uint32_t i = 0; i < batches.count; i++) {
    uint32_t members = markable_members(batch_at(batches, i)) & marks->members;
    struct addition added = {marks, .starts = members & ~started};
    started |= members;
    FOR_EACH_MEMBER(at, members) added.ends |= (uint32_t)(last[at] == i) << at;
    if (!added_count(added)) continue;
    if (batches.call == CALL_SUBMIT)
      add_marks((VkSubmitInfo *)copy + i, added, &room);
    else
      add_marks_2((VkSubmitInfo2 *)copy + i, added, &room);
  }
  ASSERT(room <= (char *)copy + bytes);
  return copy;
}

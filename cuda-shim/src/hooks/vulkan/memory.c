// Allocating and freeing device memory.
#include "hooks/vulkan/state.h"

// What one VkDeviceMemory is charged, as one word of a map: the same size on each member of a mask.
typedef uint64_t block;
#define EXPORTABLE (UINT64_C(1) << 63)
static block block_of(uint64_t bytes, uint32_t members) { return bytes / UNIT_BYTES << 32 | members; }
static uint64_t block_bytes(block b) { return ((b & ~EXPORTABLE) >> 32) * UNIT_BYTES; }
static uint32_t block_members(block b) { return (uint32_t)b; }

// Large blocks take whole pages. Small ones share pages in a way that Vulkan does not show, so they are charged their
// size, and reconciling finds the rest: it can add to a charge, but could never take back one that is too high.
static uint64_t physical_bytes(uint64_t bytes) {
  return round_up(bytes, bytes > USUAL_PAGE_BYTES / 2 ? USUAL_PAGE_BYTES : UNIT_BYTES);
}

// The members that give up memory for this allocation. An import takes none: it is the host's, or its exporter pays.
static uint32_t paying_members(const struct device *device, const VkMemoryAllocateInfo *info) {
  uint32_t type = info->memoryTypeIndex < VK_MAX_MEMORY_TYPES ? 1u << info->memoryTypeIndex : 0;
  if (!(device->local_types & type)) return 0;
  uint32_t members = device->replicated_types & type ? UINT32_MAX : 1;
  for (const VkBaseOutStructure *link = info->pNext; link; link = link->pNext) {
    if (link->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR) {
      if (((const VkImportMemoryFdInfoKHR *)link)->handleType) return 0;
    } else if (link->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT) {
      if (((const VkImportMemoryHostPointerInfoEXT *)link)->handleType) return 0;
    } else if (link->sType == VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO) {
      const VkMemoryAllocateFlagsInfo *flags = (const void *)link;
      if (flags->flags & VK_MEMORY_ALLOCATE_DEVICE_MASK_BIT) members = flags->deviceMask;
    }
  }
  return members & device->counted;
}

static block exportable(const VkMemoryAllocateInfo *info) {
  return chain_find(info->pNext, VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO) ? EXPORTABLE : 0;
}

// The driver's call, and our record of what it made.
static VkResult allocate_block(struct device *device, VkDevice handle, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *allocator, VkDeviceMemory *memory, block charged,
                               struct claim *first) {
  VkResult result;
  for (uint64_t since = 0;
       UNLIKELY((result = device->allocate(handle, info, allocator, memory)) == VK_ERROR_OUT_OF_DEVICE_MEMORY) &&
       quota_await_card(first, &since);)
    continue;
  if (UNLIKELY(result != VK_SUCCESS)) return result;
  lock_take(&device->lock);
  bool recorded = map_put(&device->blocks, (uintptr_t)*memory, charged);
  lock_drop(&device->lock);
  if (LIKELY(recorded)) return VK_SUCCESS;
  device->free(handle, *memory, allocator);
  *memory = NULL;
  return VK_ERROR_OUT_OF_HOST_MEMORY;
}

// While NVML has yet to be searched for this process, an allocation shows which PID is its own, and so what else it
// holds.
static bool passes_search(const struct device *device, uint32_t members, uint64_t bytes) {
  FOR_EACH_MEMBER(at, members) {
    struct card *card = device->members[at].card;
    if (UNLIKELY(quota_search_is_due(card)) && !quota_search(card, bytes)) return false;
  }
  return true;
}

// Does the same with a block of our own, so that the application's first figures are true.
void mark_own_figure(struct device *device, VkDevice handle, const VkAllocationCallbacks *allocator) {
  const uint64_t bytes = 7 * USUAL_PAGE_BYTES; // a size that few others would take at that moment
  struct card *card = device->members[0].card;
  struct claim claim;
  if (device->counted != 1 || !device->local_types || !quota_may_be_listed(card)) return;
  if (!quota_try_reserve(&claim, card, KIND_VULKAN, bytes)) return;
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, bytes, __builtin_ctz(device->local_types)};
  VkDeviceMemory memory;
  if (device->allocate(handle, &info, allocator, &memory) != VK_SUCCESS) return quota_cancel(&claim);
  quota_commit(&claim);
  quota_search(card, 0);
  quota_begin_free(&claim, card, KIND_VULKAN, bytes);
  device->free(handle, memory, allocator);
  quota_end_free(&claim, false);
}

VkResult vulkan_allocate(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                         VkDeviceMemory *memory) {
  struct device *device = registry_find(&vulkan_devices, handle);
  uint32_t members = info && memory && device_is_counted(device) ? paying_members(device, info) : 0;
  if (!members || !info->allocationSize) return device->allocate(handle, info, allocator, memory);

  uint64_t bytes = physical_bytes(info->allocationSize);
  struct claim claims[VK_MAX_DEVICE_GROUP_SIZE];
  uint32_t reserved = 0;
  FOR_EACH_MEMBER(at, members) {
    if (UNLIKELY(!quota_reserve(&claims[at], device->members[at].card, KIND_VULKAN, bytes))) break;
    reserved |= 1u << at;
  }
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  if (LIKELY(reserved == members))
    result = allocate_block(device, handle, info, allocator, memory, block_of(bytes, members) | exportable(info),
                            &claims[__builtin_ctz(members)]);
  else
    *memory = NULL;
  FOR_EACH_MEMBER(at, reserved) {
    if (LIKELY(result == VK_SUCCESS))
      quota_commit(&claims[at]);
    else
      quota_cancel(&claims[at]);
  }
  if (UNLIKELY(result == VK_ERROR_OUT_OF_DEVICE_MEMORY) && reserved == members)
    quota_ran_out(device->members[__builtin_ctz(members)].card, bytes);
  if (UNLIKELY(result != VK_SUCCESS) || LIKELY(passes_search(device, members, bytes))) return result;
  vulkan_free(handle, *memory, allocator);
  *memory = NULL;
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

void vulkan_free(VkDevice handle, VkDeviceMemory memory, const VkAllocationCallbacks *allocator) {
  struct device *device = registry_find(&vulkan_devices, handle);
  block charged = 0;
  if (memory && device_is_counted(device)) {
    lock_take(&device->lock);
    charged = map_take(&device->blocks, (uintptr_t)memory);
    lock_drop(&device->lock);
  }
  struct claim claims[VK_MAX_DEVICE_GROUP_SIZE];
  FOR_EACH_MEMBER(at, block_members(charged)) {
    quota_begin_free(&claims[at], device->members[at].card, KIND_VULKAN, block_bytes(charged));
  }
  device->free(handle, memory, allocator);
  FOR_EACH_MEMBER(at, block_members(charged)) quota_end_free(&claims[at], charged & EXPORTABLE);
}

// Only for a device that no other thread is using.
uint64_t bytes_held(const struct device *device, uint32_t member) {
  uint64_t bytes = 0;
  for (uint32_t at = 0; at < device->blocks.capacity; at++) {
    const struct map_entry *entry = &device->blocks.entries[at];
    if (entry->key && block_members(entry->value) >> member & 1) bytes += block_bytes(entry->value);
  }
  return bytes;
}

#include "workloads/rtx/rtx.h"

uint64_t limit_bytes, refused_bytes;

// Drivers list types so that the first with the flags is the plainest.
uint32_t memory_type(uint32_t allowed, enum placement placement) {
  uint32_t wanted = placement == HOST_VISIBLE
                        ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT
                        : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  for (uint32_t type = 0; type < gpu.memory.memoryTypeCount; type++)
    if (allowed >> type & 1 && (gpu.memory.memoryTypes[type].propertyFlags & wanted) == wanted) return type;
  finish(VERDICT_UNAVAILABLE, "the device has no memory type with flags %#x", wanted);
}

bool resource_allocate(struct resource *resource, VkMemoryRequirements needs, enum placement placement) {
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                               memory_type(needs.memoryTypeBits, placement)};
  VkExportMemoryAllocateInfo export = {VK_STRUCTURE_TYPE_EXPORT_MEMORY_ALLOCATE_INFO, NULL,
                                       VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
  VkMemoryAllocateFlagsInfo flags = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                     .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  if (placement == ON_CARD_EXPORTED)
    info.pNext = &export;
  else if (gpu.chosen.has_ray_tracing && resource->buffer)
    info.pNext = &flags;

  VkDeviceMemory memory;
  VkResult result = vk.AllocateMemory(gpu.device, &info, NULL, &memory);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) {
    counts.refusals++;
    refused_bytes = needs.size;
    resource_release(resource);
    return false;
  }
  vk_check("vkAllocateMemory", result);
  resource->memory = memory;
  resource->bytes = needs.size;
  resource->on_card = gpu.memory.memoryTypes[info.memoryTypeIndex].propertyFlags & VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  if (resource->on_card) counts.held_bytes += needs.size;
  counts.peak_bytes = max64(counts.peak_bytes, counts.held_bytes);
  if (counts.held_bytes > limit_bytes)
    finish(VERDICT_FAIL, "Vulkan was given %llu MiB under a limit of %llu MiB",
           in_mib(round_up(counts.held_bytes, MiB)), in_mib(limit_bytes));
  if (placement == HOST_VISIBLE) VK_CHECK(MapMemory, gpu.device, memory, 0, needs.size, 0, &resource->mapped);
  return true;
}

bool buffer_make(struct resource *resource, uint64_t bytes, uint32_t usage, enum placement placement) {
  VkExternalMemoryBufferCreateInfo external = {VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO, NULL,
                                               VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT};
  VkBufferCreateInfo info = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, placement == ON_CARD_EXPORTED ? &external : NULL,
                             .size = bytes, .usage = usage};
  *resource = (struct resource){0};
  VK_CHECK(CreateBuffer, gpu.device, &info, NULL, &resource->buffer);
  VkMemoryRequirements needs;
  vk.GetBufferMemoryRequirements(gpu.device, resource->buffer, &needs);
  if (!resource_allocate(resource, needs, placement)) return false;
  VK_CHECK(BindBufferMemory, gpu.device, resource->buffer, resource->memory, 0);
  return true;
}

void resource_release(struct resource *resource) {
  if (resource->cuda_memory) shared_unmap(resource);
  if (resource->structure) vk.DestroyAccelerationStructureKHR(gpu.device, resource->structure, NULL);
  vk.DestroyBuffer(gpu.device, resource->buffer, NULL);
  vk.DestroyImage(gpu.device, resource->image, NULL);
  vk.FreeMemory(gpu.device, resource->memory, NULL);
  if (resource->on_card) counts.held_bytes -= resource->bytes;
  *resource = (struct resource){0};
}

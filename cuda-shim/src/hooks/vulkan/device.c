// Making and destroying devices. A device is admitted like a CUDA context, on each card behind it.
#include "hooks/vulkan/state.h"
#include "pacing/pacing.h"

// A call of vkCreateDevice, on its way down.
struct request {
  PFN_vkCreateDevice create;
  VkPhysicalDevice physical;
  const VkDeviceCreateInfo *info;
  const VkAllocationCallbacks *allocator;
  VkDevice *handle;
};

// False if a limit would be lost.
static bool find_members(struct device *device, const struct request *request) {
  const VkDeviceGroupDeviceCreateInfo *group =
      chain_find(request->info->pNext, VK_STRUCTURE_TYPE_DEVICE_GROUP_DEVICE_CREATE_INFO);
  bool grouped = group && group->physicalDeviceCount;
  uint32_t count = grouped ? min64(group->physicalDeviceCount, VK_MAX_DEVICE_GROUP_SIZE) : 1;
  for (uint32_t at = 0; at < count; at++) {
    struct identity identity = identify(physical_of(grouped ? group->pPhysicalDevices[at] : request->physical));
    if (identity.status == JOIN_FAILED) return false;
    if (identity.status != JOIN_OK) continue;
    device->members[at].card = identity.card;
    device->members[at].is_unpaced = pacing_unpaced_flag(identity.card);
    device->counted |= 1u << at;
  }
  device->life = process_life();
  return true;
}

// The heap decides, not the type's flags: host-visible memory in a device-local heap is still the card's.
static void sort_memory_types(struct device *device, const struct instance *instance, VkPhysicalDevice physical) {
  VkPhysicalDeviceMemoryProperties memory;
  instance->heaps(physical, &memory);
  const uint32_t coherent = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  for (uint32_t type = 0; type < memory.memoryTypeCount; type++) {
    if ((memory.memoryTypes[type].propertyFlags & coherent) == coherent) device->coherent_types |= 1u << type;
    uint32_t flags = memory.memoryHeaps[memory.memoryTypes[type].heapIndex].flags;
    if (flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT) device->local_types |= 1u << type;
    if (flags & VK_MEMORY_HEAP_MULTI_INSTANCE_BIT) device->replicated_types |= 1u << type;
  }
}

static void leave_cards(const struct device *device) {
  FOR_EACH_MEMBER(at, device->counted) {
    quota_client_gone(device->members[at].card, API_VULKAN, device->members[at].estimate_bytes);
  }
}

static VkResult create_below(struct device *device, const struct request *request) {
  VkResult result = request->create(request->physical, request->info, request->allocator, request->handle);
  if (result != VK_SUCCESS) return result;
  device->handle = *request->handle;
  device->destroy = DEVICE_FUNCTION(device, vkDestroyDevice);
  device->allocate = DEVICE_FUNCTION(device, vkAllocateMemory);
  device->free = DEVICE_FUNCTION(device, vkFreeMemory);
  submit_find_functions(device);
  return VK_SUCCESS;
}

// What a device costs is known only afterwards, but it is never nothing: so none is tried on a full or denied card.
static bool admit(struct client *client, struct card *card) {
  struct claim least;
  if (!quota_reserve(&least, card, KIND_OVERHEAD, UNIT_BYTES)) return false;
  quota_cancel(&least);
  return quota_client_begin(client, card, API_VULKAN);
}

static VkResult create_within_limits(struct device *device, const struct request *request) {
  struct client clients[VK_MAX_DEVICE_GROUP_SIZE];
  uint32_t admitted = 0;
  FOR_EACH_MEMBER(at, device->counted) {
    if (!admit(&clients[at], device->members[at].card)) break;
    admitted |= 1u << at;
  }
  VkResult result = admitted == device->counted ? create_below(device, request) : VK_ERROR_OUT_OF_DEVICE_MEMORY;
  bool fits = true;
  FOR_EACH_MEMBER(at, admitted) {
    if (!quota_client_end(&clients[at], result == VK_SUCCESS)) fits = false;
    device->members[at].estimate_bytes = clients[at].estimate_bytes;
  }
  if (result != VK_SUCCESS || fits) return result;
  device->destroy(*request->handle, request->allocator);
  leave_cards(device);
  return VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

VkResult vulkan_create_device(PFN_vkGetInstanceProcAddr get_instance_address,
                              PFN_vkGetDeviceProcAddr get_device_address, VkPhysicalDevice physical,
                              const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator,
                              VkDevice *handle) {
  struct device *device = registry_take(&vulkan_devices, sizeof *device);
  if (!device) return VK_ERROR_OUT_OF_HOST_MEMORY;
  const struct instance *instance = physical_of(physical)->instance;
  device->instance = instance;
  device->get_address = get_device_address;

  struct request request = {(PFN_vkCreateDevice)get_instance_address(instance->handle, "vkCreateDevice"), physical,
                            info, allocator, handle};
  VkResult result =
      find_members(device, &request) ? create_within_limits(device, &request) : VK_ERROR_INITIALIZATION_FAILED;
  if (result != VK_SUCCESS) {
    registry_give_back(&device->registration);
    return result;
  }
  sort_memory_types(device, instance, physical);
  mark_own_figure(device, *handle, allocator);
  registry_publish(&device->registration, *handle);
  if (queues_register(device, physical, info)) return VK_SUCCESS;
  vulkan_destroy_device(*handle, allocator);
  return VK_ERROR_OUT_OF_HOST_MEMORY;
}

// Memory that the application never freed goes with its device.
void vulkan_destroy_device(VkDevice handle, const VkAllocationCallbacks *allocator) {
  if (!handle) return;
  struct device *device = registry_find(&vulkan_devices, handle);
  registry_withdraw(&device->registration);
  if (!device_is_counted(device)) device->counted = 0;
  queues_release(device);

  struct claim claims[VK_MAX_DEVICE_GROUP_SIZE];
  FOR_EACH_MEMBER(at, device->counted) {
    quota_begin_free(&claims[at], device->members[at].card, KIND_VULKAN, bytes_held(device, at));
  }
  device->destroy(handle, allocator);
  FOR_EACH_MEMBER(at, device->counted) quota_end_free(&claims[at], false);
  leave_cards(device);
  if (device->counted) map_clear(&device->blocks);
  registry_give_back(&device->registration);
}

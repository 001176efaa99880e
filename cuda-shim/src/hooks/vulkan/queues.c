// A device's queues. A submission names only its queue, so each has a record for as long as its device.
#include "hooks/vulkan/timer.h"

#include <stdlib.h>

static VkQueue handle_of(const struct device *device, const VkDeviceQueueCreateInfo *info, uint32_t index) {
  VkDeviceQueueInfo2 flagged = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_INFO_2, NULL, info->flags, info->queueFamilyIndex,
                                index};
  VkQueue handle = NULL;
  if (info->flags)
    DEVICE_FUNCTION(device, vkGetDeviceQueue2)(device->handle, &flagged, &handle);
  else
    DEVICE_FUNCTION(device, vkGetDeviceQueue)(device->handle, info->queueFamilyIndex, index, &handle);
  return handle;
}

static bool add_queues(struct device *device, const VkDeviceQueueCreateInfo *info, VkQueueFamilyProperties family) {
  for (uint32_t index = 0; index < info->queueCount; index++) {
    VkQueue handle = handle_of(device, info, index);
    if (!handle) continue;
    struct queue *queue = registry_take(&vulkan_queues, sizeof *queue);
    if (!queue) return false;
    queue->handle = handle;
    queue->device = device;
    STORE(&queue->instance, device->instance);
    queue->family = info->queueFamilyIndex;
    queue->timestamp_bits = family.timestampValidBits;
    queue->computes = family.queueFlags & (VK_QUEUE_GRAPHICS_BIT | VK_QUEUE_COMPUTE_BIT);
    queue->next = device->queues;
    device->queues = queue;
    registry_publish(&queue->registration, handle);
  }
  return true;
}

static float tick_ns(const struct instance *instance, VkPhysicalDevice physical) {
  VkPhysicalDeviceProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  instance->properties(physical, &properties);
  return properties.properties.timestampPeriod;
}

// False if the host is out of memory.
bool queues_register(struct device *device, VkPhysicalDevice physical, const VkDeviceCreateInfo *info) {
  if (device->counted) device->tick_ns = tick_ns(device->instance, physical);
  uint32_t count = 0;
  NEXT_FUNCTION(device->instance, vkGetPhysicalDeviceQueueFamilyProperties)(physical, &count, NULL);
  VkQueueFamilyProperties *families = calloc(count + 1, sizeof *families); // the last is for an index past the end
  if (!families) return false;
  NEXT_FUNCTION(device->instance, vkGetPhysicalDeviceQueueFamilyProperties)(physical, &count, families);
  bool added = true;
  for (uint32_t at = 0; added && at < info->queueCreateInfoCount; at++) {
    const VkDeviceQueueCreateInfo *queues = &info->pQueueCreateInfos[at];
    added = add_queues(device, queues, families[min64(queues->queueFamilyIndex, count)]);
  }
  free(families);
  return added;
}

// Before the device is destroyed.
void queues_release(struct device *device) {
  for (struct queue *queue = device->queues, *next; queue; queue = next) {
    next = queue->next;
    FOR_EACH_MEMBER(at, device->counted) {
      if (queue->timers[at]) queue_timer_destroy(queue->timers[at]);
    }
    STORE(&queue->instance, NULL);
    registry_give_back(&queue->registration);
  }
}

// A program may destroy an instance and leave its devices. The driver is then unloaded, and their marks unmapped.
void queues_abandon(const struct instance *instance) {
  for (struct registration *record = LOAD(&vulkan_queues.first); record; record = record->next) {
    struct queue *queue = (struct queue *)record;
    if (LOAD(&queue->instance) != instance) continue;
    FOR_EACH_MEMBER(at, device_is_counted(queue->device) ? queue->device->counted : 0) {
      if (queue->timers[at]) queue_timer_stop(queue->timers[at]);
    }
    STORE(&queue->instance, NULL);
    registry_withdraw(&queue->registration);
  }
}

// The table of hooks. For every other name the application gets the driver's own pointer.
#include "hooks/vulkan/state.h"

#include <string.h>

struct registry vulkan_instances, vulkan_physicals, vulkan_devices, vulkan_queues;

enum scope { SCOPE_INSTANCE, SCOPE_DEVICE, SCOPE_COUNTED_DEVICE };

struct hook {
  PFN_vkVoidFunction function; // NULL if there is none
  enum scope scope;
};

// Code and not an array: pointers in data would cost every process their relocations.
static struct hook hook_named(const char *name) {
#define HOOK(text, function, scope)                                                                                    \
  if (!strcmp(name, text)) return (struct hook){(PFN_vkVoidFunction)function, scope}
  HOOK("vkDestroyInstance", vulkan_destroy_instance, SCOPE_INSTANCE);
  HOOK("vkEnumeratePhysicalDevices", vulkan_list_devices, SCOPE_INSTANCE);
  HOOK("vkEnumeratePhysicalDeviceGroups", vulkan_list_groups, SCOPE_INSTANCE);
  HOOK("vkEnumeratePhysicalDeviceGroupsKHR", vulkan_list_groups, SCOPE_INSTANCE);
  HOOK("vkGetPhysicalDeviceMemoryProperties", vulkan_heaps, SCOPE_INSTANCE);
  HOOK("vkGetPhysicalDeviceMemoryProperties2", vulkan_heaps_2, SCOPE_INSTANCE);
  HOOK("vkGetPhysicalDeviceMemoryProperties2KHR", vulkan_heaps_2, SCOPE_INSTANCE);
  HOOK("vkGetDeviceProcAddr", vulkan_device_address, SCOPE_DEVICE);
  HOOK("vkDestroyDevice", vulkan_destroy_device, SCOPE_DEVICE);
  HOOK("vkAllocateMemory", vulkan_allocate, SCOPE_COUNTED_DEVICE);
  HOOK("vkFreeMemory", vulkan_free, SCOPE_COUNTED_DEVICE);
  HOOK("vkQueueSubmit", vulkan_submit, SCOPE_COUNTED_DEVICE);
  HOOK("vkQueueSubmit2", vulkan_submit_2, SCOPE_COUNTED_DEVICE);
  HOOK("vkQueueSubmit2KHR", vulkan_submit_2_khr, SCOPE_COUNTED_DEVICE);
  return (struct hook){0};
}

PFN_vkVoidFunction vulkan_instance_hook(const char *name, PFN_vkVoidFunction next) {
  PFN_vkVoidFunction ours = next ? hook_named(name).function : NULL;
  return ours ? ours : next;
}

PFN_vkVoidFunction vulkan_device_address(VkDevice handle, const char *name) {
  struct device *device = handle ? registry_find(&vulkan_devices, handle) : NULL;
  PFN_vkVoidFunction next = device ? device->get_address(handle, name) : NULL;
  if (!next) return NULL;
  struct hook hook = hook_named(name);
  return hook.scope == SCOPE_DEVICE || (hook.scope == SCOPE_COUNTED_DEVICE && device->counted) ? hook.function : next;
}

// Making and destroying instances.
#include "hooks/vulkan/state.h"

static void find_next_functions(struct instance *instance) {
#define CORE_OR_KHR(name)                                                                                              \
  (NEXT_FUNCTION(instance, name) ?: (PFN_##name)instance->get_address(instance->handle, #name "KHR"))
  instance->destroy = NEXT_FUNCTION(instance, vkDestroyInstance);
  instance->list_devices = NEXT_FUNCTION(instance, vkEnumeratePhysicalDevices);
  instance->list_groups = CORE_OR_KHR(vkEnumeratePhysicalDeviceGroups);
  instance->properties = CORE_OR_KHR(vkGetPhysicalDeviceProperties2);
  instance->heaps = NEXT_FUNCTION(instance, vkGetPhysicalDeviceMemoryProperties);
  instance->heaps_2 = CORE_OR_KHR(vkGetPhysicalDeviceMemoryProperties2);
}

VkResult vulkan_create_instance(PFN_vkGetInstanceProcAddr get_address, bool has_version_1_1,
                                const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkInstance *handle) {
  struct instance *instance = registry_take(&vulkan_instances, sizeof *instance);
  if (!instance) return VK_ERROR_OUT_OF_HOST_MEMORY;

  // Vulkan 1.0 has no device UUID, and 1.1 takes nothing away from a 1.0 application.
  VkInstanceCreateInfo raised = *info;
  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO};
  if (info->pApplicationInfo) application = *info->pApplicationInfo;
  if (application.apiVersion < VK_API_VERSION_1_1 && has_version_1_1) {
    application.apiVersion = VK_API_VERSION_1_1;
    raised.pApplicationInfo = &application;
  }

  VkResult result = ((PFN_vkCreateInstance)get_address(NULL, "vkCreateInstance"))(&raised, allocator, handle);
  if (result != VK_SUCCESS) {
    registry_give_back(&instance->registration);
    return result;
  }
  instance->handle = *handle;
  instance->get_address = get_address;
  find_next_functions(instance);
  registry_publish(&instance->registration, *handle);
  return VK_SUCCESS;
}

void vulkan_destroy_instance(VkInstance handle, const VkAllocationCallbacks *allocator) {
  if (!handle) return;
  struct instance *instance = registry_find(&vulkan_instances, handle);
  registry_withdraw(&instance->registration);
  queues_abandon(instance);
  for (struct physical *physical = instance->physicals, *next; physical; physical = next) {
    next = physical->next;
    registry_give_back(&physical->registration);
  }
  instance->destroy(handle, allocator);
  registry_give_back(&instance->registration);
}

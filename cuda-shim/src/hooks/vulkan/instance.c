// Making and destroying instances.
#include "hooks/vulkan/layer.h"
#include "settings/loaded.h"

static VkLayerInstanceCreateInfo *loader_link(const void *chain) {
  VkLayerInstanceCreateInfo *link = chain_find(chain, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
  return !link || link->function == VK_LAYER_LINK_INFO ? link : loader_link(link->pNext);
}

static void find_next_functions(struct instance *instance) {
#define NEXT(name) (void *)instance->get_address(instance->handle, name)
  instance->destroy = NEXT("vkDestroyInstance");
  instance->properties = NEXT("vkGetPhysicalDeviceProperties2");
  instance->heaps = NEXT("vkGetPhysicalDeviceMemoryProperties");
  instance->heaps_2 = NEXT("vkGetPhysicalDeviceMemoryProperties2");
  instance->heaps_2_khr = NEXT("vkGetPhysicalDeviceMemoryProperties2KHR");
#undef NEXT
}

// Now, while no other thread has the instance: below the layers, the loader lists devices with no lock of its own.
static void list_devices(struct instance *instance) {
  PFN_vkEnumeratePhysicalDevices enumerate =
      (PFN_vkEnumeratePhysicalDevices)instance->get_address(instance->handle, "vkEnumeratePhysicalDevices");
  uint32_t count = COUNT(instance->listed);
  if (enumerate(instance->handle, &count, instance->listed) >= VK_SUCCESS) instance->listed_count = count;
}

VkResult layer_create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                               VkInstance *handle) {
  VkLayerInstanceCreateInfo *link = loader_link(info->pNext);
  if (!link) return VK_ERROR_INITIALIZATION_FAILED;
  struct instance *instance = registry_take(&vulkan_instances, sizeof *instance);
  if (!instance) return VK_ERROR_OUT_OF_HOST_MEMORY;
  instance->get_address = link->pLayerInfo->pfnNextGetInstanceProcAddr;
  link->pLayerInfo = link->pLayerInfo->pNext;

  // Vulkan 1.0 has no device UUID, and 1.1 takes nothing away from a 1.0 application.
  VkInstanceCreateInfo raised = *info;
  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO};
  if (info->pApplicationInfo) application = *info->pApplicationInfo;
  if (application.apiVersion < VK_API_VERSION_1_1 && !loaded()->disabled) {
    application.apiVersion = VK_API_VERSION_1_1;
    raised.pApplicationInfo = &application;
  }

  PFN_vkCreateInstance create = (PFN_vkCreateInstance)instance->get_address(NULL, "vkCreateInstance");
  VkResult result = create(&raised, allocator, handle);
  if (result != VK_SUCCESS) {
    registry_give_back(&instance->registration);
    return result;
  }
  instance->handle = *handle;
  find_next_functions(instance);
  if (!loaded()->disabled) list_devices(instance);
  registry_publish(&instance->registration, *handle);
  return VK_SUCCESS;
}

void layer_destroy_instance(VkInstance handle, const VkAllocationCallbacks *allocator) {
  if (!handle) return;
  struct instance *instance = registry_find(&vulkan_instances, handle);
  registry_withdraw(&instance->registration);
  instance->destroy(handle, allocator);
  registry_give_back(&instance->registration);
}

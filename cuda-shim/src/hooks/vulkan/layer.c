// The hooks' place in a process that does not preload the shim: an implicit layer, which the loader finds by vgpu.json.
#include "driver/driver.h"
#include "hooks/vulkan/state.h"
#include "settings/loaded.h"

#include <dlfcn.h>
#include <string.h>

// The loader's structures for instances and devices begin alike.
static void *loader_link(const void *chain, VkStructureType type) {
  VkLayerDeviceCreateInfo *link = chain_find(chain, type);
  return !link || link->function == VK_LAYER_LINK_INFO ? link : loader_link(link->pNext, type);
}

static VkResult create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkInstance *handle) {
  VkLayerInstanceCreateInfo *link = loader_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_INSTANCE_CREATE_INFO);
  if (!link) return VK_ERROR_INITIALIZATION_FAILED;
  const VkLayerInstanceLink *next = link->pLayerInfo;
  link->pLayerInfo = next->pNext;
  return vulkan_create_instance(next->pfnNextGetInstanceProcAddr, !loaded()->disabled, info, allocator, handle);
}

static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *handle) {
  VkLayerDeviceCreateInfo *link = loader_link(info->pNext, VK_STRUCTURE_TYPE_LOADER_DEVICE_CREATE_INFO);
  if (!link) return VK_ERROR_INITIALIZATION_FAILED;
  const VkLayerDeviceLink *next = link->pLayerInfo;
  link->pLayerInfo = next->pNext;
  return vulkan_create_device(next->pfnNextGetInstanceProcAddr, next->pfnNextGetDeviceProcAddr, physical, info,
                              allocator, handle);
}

static PFN_vkVoidFunction next_function(VkInstance handle, const char *name) {
  const struct instance *instance = handle ? registry_find(&vulkan_instances, handle) : NULL;
  return instance ? instance->get_address(handle, name) : NULL;
}

static PFN_vkVoidFunction get_instance_address(VkInstance handle, const char *name) {
  if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)get_instance_address;
  if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)create_instance;
  if (!strcmp(name, "vkCreateDevice")) return (PFN_vkVoidFunction)create_device; // asked for with no instance too
  return vulkan_instance_hook(name, next_function(handle, name));
}

// A layer can't decline to be loaded without an error from the loader. With nothing to do, it only passes calls on.
static PFN_vkVoidFunction get_idle_address(VkInstance handle, const char *name) {
  if (!strcmp(name, "vkGetInstanceProcAddr")) return (PFN_vkVoidFunction)get_idle_address;
  if (!strcmp(name, "vkCreateInstance")) return (PFN_vkVoidFunction)create_instance;
  if (!strcmp(name, "vkDestroyInstance")) return (PFN_vkVoidFunction)vulkan_destroy_instance;
  return next_function(handle, name);
}

// The manifest gives this name for vkNegotiateLoaderLayerInterfaceVersion. A preloaded library must export no vk… name,
// which would take the place of the loader's or a driver's own.
EXPORT VkResult vgpu_negotiate_layer(VkNegotiateLayerInterface *interface) {
  // The manifest may name another copy of the library. One process must be charged through one copy: the preloaded one.
  __typeof__(&vgpu_negotiate_layer) preloaded = libc_dlsym()(RTLD_DEFAULT, __func__);
  if (preloaded && preloaded != vgpu_negotiate_layer) return preloaded(interface);

  if (interface->loaderLayerInterfaceVersion < CURRENT_LOADER_LAYER_INTERFACE_VERSION)
    return VK_ERROR_INITIALIZATION_FAILED;
  // The loader opens its drivers before its layers.
  bool idle = loaded()->disabled || LOAD(&vulkan_drivers_are_wrapped);
  interface->loaderLayerInterfaceVersion = CURRENT_LOADER_LAYER_INTERFACE_VERSION;
  interface->pfnGetInstanceProcAddr = idle ? get_idle_address : get_instance_address;
  interface->pfnGetDeviceProcAddr = idle ? NULL : vulkan_device_address;
  interface->pfnGetPhysicalDeviceProcAddr = NULL;
  return VK_SUCCESS;
}

// The layer's entry, and its table of hooks. For every other name the application gets the next layer's own pointer.
#include "hooks/vulkan/layer.h"
#include "driver/driver.h"

#include <dlfcn.h>
#include <string.h>

struct registry vulkan_instances, vulkan_devices;

static PFN_vkVoidFunction get_instance_address(VkInstance handle, const char *name);
static PFN_vkVoidFunction get_device_address(VkDevice handle, const char *name);

enum scope { SCOPE_GLOBAL, SCOPE_INSTANCE, SCOPE_DEVICE, SCOPE_COUNTED_DEVICE };

#define HOOK(name, function, scope)                                                                                    \
  { name, (PFN_vkVoidFunction)function, scope }

// Names are held in place, since a pointer would cost every process a relocation.
static const struct hook {
  char name[40];
  PFN_vkVoidFunction function;
  enum scope scope;
} hooks[] = {
    HOOK("vkGetInstanceProcAddr", get_instance_address, SCOPE_GLOBAL),
    HOOK("vkCreateInstance", layer_create_instance, SCOPE_GLOBAL),
    HOOK("vkCreateDevice", layer_create_device, SCOPE_GLOBAL), // layers above ask for it with no instance
    HOOK("vkDestroyInstance", layer_destroy_instance, SCOPE_INSTANCE),
    HOOK("vkGetPhysicalDeviceMemoryProperties", layer_heaps, SCOPE_INSTANCE),
    HOOK("vkGetPhysicalDeviceMemoryProperties2", layer_heaps_2, SCOPE_INSTANCE),
    HOOK("vkGetPhysicalDeviceMemoryProperties2KHR", layer_heaps_2_khr, SCOPE_INSTANCE),
    HOOK("vkGetDeviceProcAddr", get_device_address, SCOPE_DEVICE),
    HOOK("vkDestroyDevice", layer_destroy_device, SCOPE_DEVICE),
    HOOK("vkAllocateMemory", layer_allocate, SCOPE_COUNTED_DEVICE),
    HOOK("vkFreeMemory", layer_free, SCOPE_COUNTED_DEVICE),
};

static const struct hook *hook_named(const char *name) {
  for (size_t i = 0; name && i < COUNT(hooks); i++)
    if (!strcmp(name, hooks[i].name)) return &hooks[i];
  return NULL;
}

static PFN_vkVoidFunction get_instance_address(VkInstance handle, const char *name) {
  const struct hook *hook = hook_named(name);
  if (hook && hook->scope == SCOPE_GLOBAL) return hook->function;
  struct instance *instance = handle ? registry_find(&vulkan_instances, handle) : NULL;
  PFN_vkVoidFunction next = instance ? instance->get_address(handle, name) : NULL;
  return next && hook ? hook->function : next;
}

static PFN_vkVoidFunction get_device_address(VkDevice handle, const char *name) {
  struct device *device = handle ? registry_find(&vulkan_devices, handle) : NULL;
  PFN_vkVoidFunction next = device ? device->get_address(handle, name) : NULL;
  const struct hook *hook = next ? hook_named(name) : NULL;
  if (!hook) return next;
  return hook->scope == SCOPE_DEVICE || (hook->scope == SCOPE_COUNTED_DEVICE && device->counted) ? hook->function
                                                                                                 : next;
}

// The manifest gives this name for vkNegotiateLoaderLayerInterfaceVersion. A preloaded library must export no vk… name,
// which would take the place of the loader's or a driver's own.
EXPORT VkResult vgpu_negotiate_layer(VkNegotiateLayerInterface *interface) {
  // The loader may have taken the manifest of a parent's copy of the library. One process must be charged through one
  // copy, so the copy that is preloaded, which has the CUDA hooks, is the layer.
  __typeof__(&vgpu_negotiate_layer) preloaded = libc_dlsym()(RTLD_DEFAULT, __func__);
  if (preloaded && preloaded != vgpu_negotiate_layer) return preloaded(interface);

  if (interface->loaderLayerInterfaceVersion < CURRENT_LOADER_LAYER_INTERFACE_VERSION)
    return VK_ERROR_INITIALIZATION_FAILED;
  interface->loaderLayerInterfaceVersion = CURRENT_LOADER_LAYER_INTERFACE_VERSION;
  interface->pfnGetInstanceProcAddr = get_instance_address;
  interface->pfnGetDeviceProcAddr = get_device_address;
  interface->pfnGetPhysicalDeviceProcAddr = NULL;
  return VK_SUCCESS;
}

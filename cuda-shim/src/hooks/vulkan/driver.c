// The hooks' place in a process that preloads the shim: between the Vulkan loader and each driver. No file or variable
// puts them there, so none can take them away, and every layer lies above them.
#include "hooks/vulkan/driver.h"
#include "hooks/graphics/wrapper.h"
#include "hooks/vulkan/state.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <string.h>

#define ENTRY "vk_icdGetInstanceProcAddr"

bool vulkan_drivers_are_wrapped;

// A driver of Vulkan 1.0 refuses an application of any later version.
static bool has_version_1_1(PFN_vkGetInstanceProcAddr get_address) {
  PFN_vkEnumerateInstanceVersion enumerate =
      (PFN_vkEnumerateInstanceVersion)get_address(NULL, "vkEnumerateInstanceVersion");
  uint32_t version;
  return enumerate && enumerate(&version) == VK_SUCCESS && version >= VK_API_VERSION_1_1;
}

// A driver may itself open another, and pass its calls on. Only the outer one is hooked, or all would be charged twice.
static VkResult create_instance(const struct wrapper *wrapper, const VkInstanceCreateInfo *info,
                                const VkAllocationCallbacks *allocator, VkInstance *handle) {
  static __thread bool inside;
  if (inside) return REAL(PFN_vkCreateInstance, wrapper)(info, allocator, handle);
  PFN_vkGetInstanceProcAddr get_address = REAL(PFN_vkGetInstanceProcAddr, wrapper->parent);
  inside = true;
  VkResult result = vulkan_create_instance(get_address, has_version_1_1(get_address), info, allocator, handle);
  inside = false;
  return result;
}

static VkResult create_device(VkPhysicalDevice handle, const VkDeviceCreateInfo *info,
                              const VkAllocationCallbacks *allocator, VkDevice *device) {
  const struct instance *instance = physical_of(handle)->instance;
  return vulkan_create_device(instance->get_address, NEXT_FUNCTION(instance, vkGetDeviceProcAddr), handle, info,
                              allocator, device);
}

static PFN_vkVoidFunction get_instance_address(const struct wrapper *wrapper, VkInstance handle, const char *name) {
  PFN_vkGetInstanceProcAddr get_address = REAL(PFN_vkGetInstanceProcAddr, wrapper);
  PFN_vkVoidFunction next = get_address(handle, name);
  if (!next || !name) return next;
  if (!strcmp(name, "vkCreateInstance")) return wrap_function(wrapper, name, create_instance, next);
  if (!strcmp(name, "vkGetInstanceProcAddr")) return wrap_entry(ENTRY, get_instance_address, get_address);
  const struct instance *instance = handle ? registry_find(&vulkan_instances, handle) : NULL;
  if (!instance || instance->get_address != get_address) return next;
  return strcmp(name, "vkCreateDevice") ? vulkan_instance_hook(name, next) : (PFN_vkVoidFunction)create_device;
}

// With the hooks turned off, a device is only the sign that NVML will now list the process.

static VkResult create_unhooked_device(const struct wrapper *wrapper, VkPhysicalDevice physical,
                                       const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                       VkDevice *device) {
  quota_unhooked_begin();
  VkResult result = REAL(PFN_vkCreateDevice, wrapper)(physical, info, allocator, device);
  if (result == VK_SUCCESS) quota_unhooked_made(wrapper->is_nvidia, NULL);
  return result;
}

static PFN_vkVoidFunction get_unhooked_address(const struct wrapper *wrapper, VkInstance handle, const char *name) {
  PFN_vkVoidFunction next = REAL(PFN_vkGetInstanceProcAddr, wrapper)(handle, name);
  if (name && !strcmp(name, "vkCreateInstance") && wrapper->is_nvidia) quota_unhooked_begin();
  return name && !strcmp(name, "vkCreateDevice") ? wrap_function(wrapper, name, create_unhooked_device, next) : next;
}

void *vulkan_wrap_driver(void *get_address) {
  STORE(&vulkan_drivers_are_wrapped, true);
  // Even an empty value counts, as it does when the loader reads it for the layer.
  bool is_turned_off = environment_has(loaded()->settings, "VGPU_DISABLE_VULKAN=");
  return wrap_entry(ENTRY, is_turned_off ? get_unhooked_address : get_instance_address, get_address);
}

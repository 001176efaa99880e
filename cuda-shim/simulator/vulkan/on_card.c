// A Vulkan driver that passes everything to the software driver named by VGPU_SIM_VULKAN, and also takes what that
// allocates from the simulator's first card. So the card's figures, and NVML's, cover Vulkan as they do on a GPU.
#include "abi/vulkan.h"
#include "simulator/machine/state.h"
#include "simulator/workload.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static void *driver;
static __typeof__(&vgpuSimHiddenMemory) change_card;
static PFN_vkGetDeviceProcAddr driver_device_address;
static PFN_vkAllocateMemory driver_allocate;
static PFN_vkFreeMemory driver_free;
static PFN_vkDestroyDevice driver_destroy;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block {
  struct block *next;
  VkDevice device;
  VkDeviceMemory memory;
  uint64_t bytes;
} * blocks; // the newest first

static bool is_import(const VkBaseOutStructure *link) {
  for (; link; link = link->pNext)
    if (link->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_FD_INFO_KHR ||
        link->sType == VK_STRUCTURE_TYPE_IMPORT_MEMORY_HOST_POINTER_INFO_EXT)
      return true;
  return false;
}

static VkResult allocate(VkDevice device, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                         VkDeviceMemory *memory) {
  if (is_import(info->pNext)) return driver_allocate(device, info, allocator, memory);
  if (info->allocationSize > MAX_CARD_BYTES) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  uint64_t bytes = round_up(info->allocationSize, info->allocationSize > MIB ? 2 * MIB : 4 * KIB);
  if (change_card(0, bytes, true)) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkResult result = driver_allocate(device, info, allocator, memory);
  if (result != VK_SUCCESS) {
    change_card(0, -bytes, true);
    return result;
  }
  struct block *block = malloc(sizeof *block);
  if (!block) abort();
  pthread_mutex_lock(&lock);
  *block = (struct block){blocks, device, *memory, bytes};
  blocks = block;
  pthread_mutex_unlock(&lock);
  return VK_SUCCESS;
}

// Forgets one of the device's blocks, or all of them if `memory` is NULL. Returns the bytes that they held.
static uint64_t forget(VkDevice device, VkDeviceMemory memory) {
  uint64_t bytes = 0;
  pthread_mutex_lock(&lock);
  for (struct block **link = &blocks, *block; (block = *link) && !(memory && bytes);) {
    if (block->device == device && (!memory || block->memory == memory)) {
      bytes += block->bytes;
      *link = block->next;
      free(block);
    } else {
      link = &block->next;
    }
  }
  pthread_mutex_unlock(&lock);
  return bytes;
}

static void free_memory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *allocator) {
  uint64_t bytes = memory ? forget(device, memory) : 0;
  driver_free(device, memory, allocator);
  if (bytes) change_card(0, -bytes, true);
}

static void destroy_device(VkDevice device, const VkAllocationCallbacks *allocator) {
  uint64_t bytes = forget(device, NULL);
  driver_destroy(device, allocator);
  if (bytes) change_card(0, -bytes, true);
}

static PFN_vkVoidFunction device_address(VkDevice device, const char *name);

static PFN_vkVoidFunction swap(const char *name, PFN_vkVoidFunction function) {
#define SWAP(api_name, theirs, ours)                                                                                   \
  if (!strcmp(name, api_name)) return theirs = (__typeof__(theirs))function, (PFN_vkVoidFunction)ours
  if (!function || !change_card) return function;
  SWAP("vkGetDeviceProcAddr", driver_device_address, device_address);
  SWAP("vkAllocateMemory", driver_allocate, allocate);
  SWAP("vkFreeMemory", driver_free, free_memory);
  SWAP("vkDestroyDevice", driver_destroy, destroy_device);
  return function;
}

static PFN_vkVoidFunction device_address(VkDevice device, const char *name) {
  return swap(name, driver_device_address(device, name));
}

EXPORT VkResult vk_icdNegotiateLoaderICDInterfaceVersion(uint32_t *version) {
  const char *path = getenv("VGPU_SIM_VULKAN");
  driver = path ? dlopen(path, RTLD_NOW) : NULL;
  if (!driver) return VK_ERROR_INITIALIZATION_FAILED;
  void *simulator = dlopen("libcuda.so.1", RTLD_NOW);
  if (simulator) change_card = dlsym(simulator, "vgpuSimHiddenMemory");
  // From version 7 the loader would ask the driver for these three entries by name, and so go round us.
  *version = min64(*version, 5);
  return ((VkResult(*)(uint32_t *))dlsym(driver, __func__))(version);
}

EXPORT PFN_vkVoidFunction vk_icdGetInstanceProcAddr(VkInstance instance, const char *name) {
  if (!driver || !strncmp(name, "vk_icd", 6)) return NULL;
  return swap(name, ((PFN_vkGetInstanceProcAddr)dlsym(driver, __func__))(instance, name));
}

EXPORT PFN_vkVoidFunction vk_icdGetPhysicalDeviceProcAddr(VkInstance instance, const char *name) {
  return ((PFN_vkGetInstanceProcAddr)dlsym(driver, __func__))(instance, name);
}

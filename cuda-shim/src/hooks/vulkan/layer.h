// What the files of the Vulkan layer share.
#pragma once

#include "abi/vulkan.h"
#include "base/lock.h"
#include "base/map.h"
#include "hooks/vulkan/registry.h"
#include "quota/quota.h"

enum { INSTANCE_CARDS = 64 };

// What a physical device is to the quota.
struct identity {
  enum join_status status; // JOIN_UNCOUNTED for anything but an NVIDIA card
  struct card *card;
};

struct instance {
  struct registration registration;
  VkInstance handle;

  // The next layer's functions, or the driver's.
  PFN_vkGetInstanceProcAddr get_address;
  PFN_vkDestroyInstance destroy;
  PFN_vkGetPhysicalDeviceProperties2 properties;
  PFN_vkGetPhysicalDeviceMemoryProperties heaps;
  PFN_vkGetPhysicalDeviceMemoryProperties2 heaps_2, heaps_2_khr;

  uint32_t listed_count;
  VkPhysicalDevice listed[INSTANCE_CARDS]; // in the order in which the application gets them

  uint32_t known_count;
  struct known {
    VkPhysicalDevice physical; // set last
    uint64_t life;
    struct identity identity;
  } known[INSTANCE_CARDS];
};

struct device {
  struct registration registration;

  // The next layer's functions, or the driver's.
  PFN_vkGetDeviceProcAddr get_address;
  PFN_vkDestroyDevice destroy;
  PFN_vkAllocateMemory allocate;
  PFN_vkFreeMemory free;

  uint64_t life;             // of the process that made it
  uint32_t counted;          // a bit for each member that has a card
  uint32_t local_types;      // a bit for each memory type that lies in the card's memory
  uint32_t replicated_types; // and for each of which every member holds a copy
  struct lock lock;          // for `blocks`
  struct map blocks;         // from VkDeviceMemory to what it was charged

  // The physical devices behind it: one, unless it is a device group.
  struct member {
    struct card *card;
    uint64_t estimate_bytes;
  } members[VK_MAX_DEVICE_GROUP_SIZE];
};

#define FOR_EACH_MEMBER(at, mask)                                                                                      \
  for (uint32_t rest_ = (mask), at; rest_ && (at = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

extern struct registry vulkan_instances, vulkan_devices;

// A number that a forked child does not share with its parent.
uint64_t process_life(void);

// A forked child inherits its parent's devices, but neither their charges nor their cards.
static inline bool device_is_counted(const struct device *device) {
  return device->counted && device->life == process_life();
}

// The first structure of this type in a pNext chain, or NULL.
static inline void *chain_find(const void *chain, VkStructureType type) {
  const VkBaseOutStructure *link = chain;
  while (link && link->sType != type) link = link->pNext;
  return (void *)link;
}

// instance.c
VkResult layer_create_instance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                               VkInstance *handle);
void layer_destroy_instance(VkInstance handle, const VkAllocationCallbacks *allocator);

// identity.c
struct identity identify(struct instance *instance, VkPhysicalDevice physical);

// heaps.c
uint32_t main_heap(const VkPhysicalDeviceMemoryProperties *memory);
void layer_heaps(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory);
void layer_heaps_2(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory);
void layer_heaps_2_khr(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory);

// device.c
VkResult layer_create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *allocator, VkDevice *handle);
void layer_destroy_device(VkDevice handle, const VkAllocationCallbacks *allocator);

// memory.c
VkResult layer_allocate(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                        VkDeviceMemory *memory);
void layer_free(VkDevice handle, VkDeviceMemory memory, const VkAllocationCallbacks *allocator);
void mark_own_figure(struct device *device, VkDevice handle, const VkAllocationCallbacks *allocator);
uint64_t bytes_held(const struct device *device, uint32_t member);

// What the Vulkan hooks share. They stand before a driver (driver.c) or, as a layer, before the next one (layer.c).
#pragma once

#include "abi/vulkan_queues.h"
#include "base/lock.h"
#include "base/map.h"
#include "hooks/vulkan/registry.h"
#include "quota/quota.h"

// What a physical device is to the quota.
struct identity {
  enum join_status status; // JOIN_UNCOUNTED for anything but an NVIDIA card
  struct card *card;
};

struct instance {
  struct registration registration;
  VkInstance handle;

  // The driver's functions, or the next layer's.
  PFN_vkGetInstanceProcAddr get_address;
  PFN_vkDestroyInstance destroy;
  PFN_vkEnumeratePhysicalDevices list_devices;
  PFN_vkEnumeratePhysicalDeviceGroups list_groups;
  PFN_vkGetPhysicalDeviceProperties2 properties;
  PFN_vkGetPhysicalDeviceMemoryProperties heaps;
  PFN_vkGetPhysicalDeviceMemoryProperties2 heaps_2;

  struct physical *physicals;
};

#define NEXT_FUNCTION(instance, name) ((PFN_##name)(instance)->get_address((instance)->handle, #name))

// A physical device. It has a record from when it is first listed.
struct physical {
  struct registration registration;
  VkPhysicalDevice handle;
  struct instance *instance;
  struct physical *next; // of that instance
  int card_index;        // NO_INDEX if it is no card
  bool hidden;           // it was denied when it was first listed
  uint64_t life;         // of the process that found the identity; set after it
  struct identity identity;
};

// The three calls that submit to a queue. The last two take VkSubmitInfo2.
enum submit_call { CALL_SUBMIT, CALL_SUBMIT_2, CALL_SUBMIT_2_KHR, SUBMIT_CALLS };
typedef VkResult (*submit_function)(VkQueue, uint32_t, const void *, VkFence);

struct device {
  struct registration registration;
  VkDevice handle;
  const struct instance *instance;

  // The driver's functions, or the next layer's.
  PFN_vkGetDeviceProcAddr get_address;
  PFN_vkDestroyDevice destroy;
  PFN_vkAllocateMemory allocate;
  PFN_vkFreeMemory free;
  submit_function submit[SUBMIT_CALLS];

  uint64_t life;             // of the process that made it
  uint32_t counted;          // a bit for each member that has a card
  uint32_t local_types;      // a bit for each memory type that lies in the card's memory
  uint32_t replicated_types; // and for each of which every member holds a copy
  uint32_t coherent_types;   // and for each that the host can read with no call
  struct lock lock;          // for `blocks`
  struct map blocks;         // from VkDeviceMemory to what it was charged
  struct queue *queues;
  float tick_ns; // of its timestamps
  bool lost;     // a submission has said so

  // The physical devices behind it: one, unless it is a device group.
  struct member {
    struct card *card;
    const bool *is_unpaced; // see pacing_unpaced_flag
    uint64_t estimate_bytes;
  } members[VK_MAX_DEVICE_GROUP_SIZE];
};

struct queue {
  struct registration registration;
  VkQueue handle;
  const struct instance *instance; // NULL once that or the device has gone
  struct device *device;
  struct queue *next; // of that device
  uint32_t family;
  uint32_t timestamp_bits;
  bool computes;    // or draws; else it only copies, or codes video
  struct lock lock; // for making timers and marks, since a driver may let threads share a queue
  struct queue_timer *timers[VK_MAX_DEVICE_GROUP_SIZE]; // for each member, from its first paced submission
};

#define DEVICE_FUNCTION(device, name) ((PFN_##name)(device)->get_address((device)->handle, #name))

#define FOR_EACH_MEMBER(at, mask)                                                                                      \
  for (uint32_t rest_ = (mask), at; rest_ && (at = __builtin_ctz(rest_), true); rest_ &= rest_ - 1)

extern struct registry vulkan_instances, vulkan_physicals, vulkan_devices, vulkan_queues;
extern bool vulkan_drivers_are_wrapped;

static inline struct physical *physical_of(VkPhysicalDevice handle) { return registry_find(&vulkan_physicals, handle); }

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

// lookup.c
PFN_vkVoidFunction vulkan_instance_hook(const char *name, PFN_vkVoidFunction next); // `next` if there is no hook
PFN_vkVoidFunction vulkan_device_address(VkDevice handle, const char *name);

// instance.c
VkResult vulkan_create_instance(PFN_vkGetInstanceProcAddr get_address, bool has_version_1_1,
                                const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                                VkInstance *handle);
void vulkan_destroy_instance(VkInstance handle, const VkAllocationCallbacks *allocator);

// listing.c
VkResult vulkan_list_devices(VkInstance handle, uint32_t *count, VkPhysicalDevice *devices);
VkResult vulkan_list_groups(VkInstance handle, uint32_t *count, VkPhysicalDeviceGroupProperties *groups);

// identity.c
int card_index(const struct instance *instance, const VkPhysicalDevice *all, uint32_t count, uint32_t at);
struct identity identify(struct physical *physical);

// heaps.c
uint32_t main_heap(const VkPhysicalDeviceMemoryProperties *memory);
void vulkan_heaps(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory);
void vulkan_heaps_2(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory);

// device.c
VkResult vulkan_create_device(PFN_vkGetInstanceProcAddr get_instance_address,
                              PFN_vkGetDeviceProcAddr get_device_address, VkPhysicalDevice physical,
                              const VkDeviceCreateInfo *info, const VkAllocationCallbacks *allocator, VkDevice *handle);
void vulkan_destroy_device(VkDevice handle, const VkAllocationCallbacks *allocator);

// memory.c
VkResult vulkan_allocate(VkDevice handle, const VkMemoryAllocateInfo *info, const VkAllocationCallbacks *allocator,
                         VkDeviceMemory *memory);
void vulkan_free(VkDevice handle, VkDeviceMemory memory, const VkAllocationCallbacks *allocator);
void mark_own_figure(struct device *device, VkDevice handle, const VkAllocationCallbacks *allocator);
uint64_t bytes_held(const struct device *device, uint32_t member);

// queues.c
bool queues_register(struct device *device, VkPhysicalDevice physical, const VkDeviceCreateInfo *info);
void queues_release(struct device *device);
void queues_abandon(const struct instance *instance);

// submit.c
void submit_find_functions(struct device *device);
VkResult vulkan_submit(VkQueue queue, uint32_t count, const void *batches, VkFence fence);
VkResult vulkan_submit_2(VkQueue queue, uint32_t count, const void *batches, VkFence fence);
VkResult vulkan_submit_2_khr(VkQueue queue, uint32_t count, const void *batches, VkFence fence);

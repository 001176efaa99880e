// The lists of physical devices and of their groups. A denied card is left out, since some programs open all that they
// find. Each card is judged once for an instance: the loader frees the handle of a device that leaves the list.
#include "base/log.h"
#include "hooks/vulkan/state.h"
#include "settings/limits.h"

#include <stdlib.h>

// The driver's whole list, for the caller to free whatever the result.
typedef VkResult list_function(VkInstance, uint32_t *, void *);
static VkResult read_list(list_function *list, VkInstance handle, size_t item_bytes, VkStructureType type,
                          uint32_t *count, void **items) {
  VkResult result = VK_INCOMPLETE;
  for (int tries = 0; result == VK_INCOMPLETE && tries < 4; tries++) {
    free(*items);
    *items = NULL;
    if ((result = list(handle, count, NULL)) < VK_SUCCESS) break;
    if (!(*items = calloc(*count + 1, item_bytes))) return VK_ERROR_OUT_OF_HOST_MEMORY;
    for (uint32_t i = 0; type && i < *count; i++)
      ((VkBaseOutStructure *)((char *)*items + i * item_bytes))->sType = type;
    result = *count ? list(handle, count, *items) : VK_SUCCESS;
  }
  return result;
}

static struct physical *known_physical(const struct instance *instance, VkPhysicalDevice handle) {
  struct physical *physical = LOAD(&instance->physicals);
  while (physical && physical->handle != handle) physical = physical->next;
  return physical;
}

static bool is_denied(struct physical *physical) {
  struct identity identity = identify(physical);
  return identity.status == JOIN_OK && quota_view(identity.card, API_VULKAN, UINT64_MAX, NO_FIGURE).denied;
}

static bool add_physical(struct instance *instance, const VkPhysicalDevice *all, uint32_t count, uint32_t at) {
  struct physical *physical = registry_take(&vulkan_physicals, sizeof *physical);
  if (!physical) return false;
  physical->handle = all[at];
  physical->instance = instance;
  physical->card_index = card_index(instance, all, count, at);
  physical->hidden = is_denied(physical);
  registry_publish(&physical->registration, physical->handle);
  while (!CAS(&instance->physicals, &physical->next, physical)) continue;
  return true;
}

// A program that finds no card at all fails, or draws in software, and its user should know why.
static void warn_if_no_card_is_left(const struct instance *instance) {
  static bool warned;
  bool hides = false;
  for (const struct physical *physical = LOAD(&instance->physicals); physical; physical = physical->next) {
    if (physical->card_index != NO_INDEX && !physical->hidden) return;
    hides |= physical->hidden;
  }
  if (hides && !__atomic_exchange_n(&warned, true, __ATOMIC_RELAXED))
    log_line(LOG_WARNING, "Vulkan lists no NVIDIA card, since the limit on each is deny; see vgpu-ctl status");
}

// Makes a record for each of the driver's devices that has none.
static VkResult read_devices(struct instance *instance, uint32_t *count, VkPhysicalDevice **all) {
  VkResult result =
      read_list((list_function *)instance->list_devices, instance->handle, sizeof **all, 0, count, (void **)all);
  for (uint32_t at = 0; result >= VK_SUCCESS && at < *count; at++)
    if (!known_physical(instance, (*all)[at]) && !add_physical(instance, *all, *count, at))
      result = VK_ERROR_OUT_OF_HOST_MEMORY;
  warn_if_no_card_is_left(instance);
  return result;
}

// Closes up the list, and returns its new length.
static uint32_t keep_shown(const struct instance *instance, VkPhysicalDevice *handles, uint32_t count) {
  uint32_t kept = 0;
  for (uint32_t at = 0; at < count; at++) {
    const struct physical *physical = known_physical(instance, handles[at]);
    if (physical && !physical->hidden) handles[kept++] = handles[at];
  }
  return kept;
}

static VkResult give_count(uint32_t *count, bool has_array, uint32_t shown) {
  if (has_array && *count < shown) return VK_INCOMPLETE;
  *count = shown;
  return VK_SUCCESS;
}

VkResult vulkan_list_devices(VkInstance handle, uint32_t *count, VkPhysicalDevice *devices) {
  struct instance *instance = registry_find(&vulkan_instances, handle);
  VkPhysicalDevice *all = NULL;
  uint32_t all_count;
  VkResult result = read_devices(instance, &all_count, &all);
  if (result >= VK_SUCCESS) {
    result = give_count(count, devices, keep_shown(instance, all, all_count));
    for (uint32_t at = 0; devices && at < *count; at++) devices[at] = all[at];
  }
  free(all);
  return result;
}

// A group loses its denied members, and goes with the last of them.
static uint32_t keep_shown_groups(const struct instance *instance, VkPhysicalDeviceGroupProperties *groups,
                                  uint32_t count) {
  uint32_t kept = 0;
  for (VkPhysicalDeviceGroupProperties *group = groups; group < groups + count; group++) {
    uint32_t members = group->physicalDeviceCount;
    group->physicalDeviceCount = keep_shown(instance, group->physicalDevices, members);
    if (group->physicalDeviceCount == 1 && members > 1) group->subsetAllocation = false; // as Vulkan demands
    if (group->physicalDeviceCount) groups[kept++] = *group;
  }
  return kept;
}

VkResult vulkan_list_groups(VkInstance handle, uint32_t *count, VkPhysicalDeviceGroupProperties *groups) {
  struct instance *instance = registry_find(&vulkan_instances, handle);
  VkPhysicalDevice *devices = NULL;
  VkPhysicalDeviceGroupProperties *all = NULL;
  uint32_t all_count;
  VkResult result = read_devices(instance, &all_count, &devices);
  if (result >= VK_SUCCESS)
    result = read_list((list_function *)instance->list_groups, handle, sizeof *all,
                       VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_GROUP_PROPERTIES, &all_count, (void **)&all);
  if (result >= VK_SUCCESS) {
    result = give_count(count, groups, keep_shown_groups(instance, all, all_count));
    for (uint32_t at = 0; groups && at < *count; at++) {
      all[at].pNext = groups[at].pNext;
      groups[at] = all[at];
    }
  }
  free(devices);
  free(all);
  return result;
}

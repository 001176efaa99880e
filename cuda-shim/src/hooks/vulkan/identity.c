// Which card a physical device is, if any. Integrated and software devices get no limit.
#include "base/wiped.h"
#include "hooks/vulkan/layer.h"
#include "settings/limits.h"
#include "settings/loaded.h"

#include <errno.h>
#include <string.h>

uint64_t process_life(void) {
  static void *region;
  static uint64_t lives;
  uint64_t *life = LIKELY(LOAD(&region)) ? region : wiped_region(&region, sizeof *life), none = 0;
  if (UNLIKELY(!life)) return 0;
  if (UNLIKELY(!LOAD(life))) CAS(life, &none, ADD(&lives, 1));
  return LOAD(life);
}

static bool is_nvidia(const struct instance *instance, VkPhysicalDevice physical, struct uuid *uuid) {
  VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id};
  instance->properties(physical, &properties);
  memcpy(uuid->bytes, id.deviceUUID, sizeof uuid->bytes);
  return properties.properties.vendorID == NVIDIA_VENDOR_ID;
}

static bool is_card(const struct instance *instance, VkPhysicalDevice physical, struct uuid *uuid) {
  return is_nvidia(instance, physical, uuid) || quota_knows(uuid);
}

// Its place among the cards. That stands in for NVML's index where there is no NVML, since HAMi gives limits by index
// alone.
static int card_index(const struct instance *instance, VkPhysicalDevice physical) {
  int index = 0;
  for (uint32_t i = 0; i < instance->listed_count; i++) {
    if (instance->listed[i] == physical) return index;
    struct uuid uuid;
    index += is_card(instance, instance->listed[i], &uuid);
  }
  return NO_INDEX;
}

static COLD struct identity look_up(const struct instance *instance, VkPhysicalDevice physical) {
  struct identity identity = {JOIN_UNCOUNTED, NULL};
  struct uuid uuid;
  if (loaded()->disabled || !instance->properties || !is_card(instance, physical, &uuid)) return identity;
  VkPhysicalDeviceMemoryProperties memory;
  instance->heaps(physical, &memory);
  uint64_t card_bytes = memory.memoryHeaps[main_heap(&memory)].size;
  identity.status = quota_card(&uuid, card_bytes, card_index(instance, physical), &identity.card);
  if (identity.status == JOIN_OK && is_nvidia(instance, physical, &uuid)) quota_card_holds(identity.card, card_bytes);
  return identity;
}

// Threads that race here add equal entries, which costs only room.
struct identity identify(struct instance *instance, VkPhysicalDevice physical) {
  uint32_t count = min64(LOAD(&instance->known_count), INSTANCE_CARDS);
  for (const struct known *known = instance->known; known < instance->known + count; known++)
    if (LOAD(&known->physical) == physical && known->life == process_life()) return known->identity;

  int saved_errno = errno;
  struct identity identity = look_up(instance, physical);
  errno = saved_errno;
  uint32_t at = count < INSTANCE_CARDS ? ADD(&instance->known_count, 1) - 1 : count;
  if (at < INSTANCE_CARDS) {
    instance->known[at].identity = identity;
    instance->known[at].life = process_life();
    STORE(&instance->known[at].physical, physical);
  }
  return identity;
}

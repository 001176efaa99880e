// Which card a physical device is, if any. Integrated and software devices get no limit.
#include "base/wiped.h"
#include "hooks/vulkan/state.h"
#include "settings/limits.h"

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

struct description {
  bool is_nvidia;
  struct uuid uuid;
  uint64_t address; // on the PCI bus; zero if the driver does not say
};

// A driver passes over a structure that it does not know.
static struct description describe(const struct instance *instance, VkPhysicalDevice handle) {
  VkPhysicalDevicePCIBusInfoPropertiesEXT bus = {.sType =
                                                     VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id};
  instance->properties(handle, &properties);
  struct description description = {.is_nvidia = properties.properties.vendorID == NVIDIA_VENDOR_ID};
  memcpy(description.uuid.bytes, id.deviceUUID, sizeof id.deviceUUID);
  if (!description.is_nvidia) return description;
  properties.pNext = &bus;
  instance->properties(handle, &properties);
  description.address = (uint64_t)bus.pciDomain << 32 | bus.pciBus << 16 | bus.pciDevice << 8 | bus.pciFunction;
  return description;
}

// Its place among NVIDIA's cards, in the order of the bus. That stands in for NVML's index where there is no NVML,
// since HAMi gives limits by index alone.
int card_index(const struct instance *instance, const VkPhysicalDevice *all, uint32_t count, uint32_t at) {
  if (!instance->properties) return NO_INDEX;
  struct description own = describe(instance, all[at]);
  if (!own.is_nvidia && !quota_knows(&own.uuid)) return NO_INDEX;
  int index = 0;
  for (uint32_t i = 0; i < count; i++) {
    struct description other = describe(instance, all[i]);
    index += other.is_nvidia && (other.address == own.address ? i < at : other.address < own.address);
  }
  return index;
}

static COLD struct identity look_up(const struct physical *physical) {
  struct identity identity = {JOIN_UNCOUNTED, NULL};
  if (physical->card_index == NO_INDEX) return identity;
  struct description description = describe(physical->instance, physical->handle);
  VkPhysicalDeviceMemoryProperties memory;
  physical->instance->heaps(physical->handle, &memory);
  uint64_t card_bytes = memory.memoryHeaps[main_heap(&memory)].size;
  identity.status = quota_card(&description.uuid, card_bytes, physical->card_index, &identity.card);
  if (identity.status == JOIN_OK && description.is_nvidia) quota_card_holds(identity.card, card_bytes);
  return identity;
}

// A forked child looks again. Threads that race here store the same values.
struct identity identify(struct physical *physical) {
  uint64_t life = process_life();
  if (UNLIKELY(!life || LOAD(&physical->life) != life)) {
    int saved_errno = errno;
    struct identity identity = look_up(physical);
    errno = saved_errno;
    STORE(&physical->identity.card, identity.card);
    STORE(&physical->identity.status, identity.status);
    STORE(&physical->life, life);
  }
  return (struct identity){LOAD(&physical->identity.status), LOAD(&physical->identity.card)};
}

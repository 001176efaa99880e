// The batches of a submission, in either of Vulkan's two forms: reading them, and copying them with marks added.
#pragma once

#include "hooks/vulkan/state.h"

struct batches {
  enum submit_call call;
  uint32_t count;
  const void *first;
};

struct batch {
  uint32_t waits, commands, signals; // how many semaphores and command buffers
  uint32_t members;                  // a bit for each member of the device that may run the commands
  bool is_sealed;                    // no command buffer of ours can be added
};

struct batch batch_at(struct batches batches, uint32_t at);
struct batches batches_between(struct batches batches, uint32_t from, uint32_t to);

static inline uint32_t markable_members(struct batch batch) { return batch.is_sealed ? 0 : batch.members; }

struct marks {
  uint32_t members;
  VkCommandBuffer start[VK_MAX_DEVICE_GROUP_SIZE], end[VK_MAX_DEVICE_GROUP_SIZE];
};

// A copy, for the caller to free, in which each member's commands lie between its marks. NULL if the host is out of
// memory. The marks go inside the application's own batches, after their waits and before their signals.
void *batches_with_marks(struct batches batches, const struct marks *marks);

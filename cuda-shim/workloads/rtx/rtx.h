// What the files of the Vulkan workload share.
#pragma once

#include "workloads/rtx/gpu.h"

// A part of a scene, in an allocation of its own. A function that makes one returns false if memory was refused, and
// then holds nothing.
struct resource {
  VkDeviceMemory memory;
  uint64_t bytes;
  bool on_card;
  void *mapped; // if it was asked for in host-visible memory

  VkBuffer buffer;
  VkImage image;
  VkAccelerationStructureKHR structure;
  CUexternalMemory cuda_memory;
  CUdeviceptr cuda_address;
};

enum placement { ON_CARD, ON_CARD_EXPORTED, HOST_VISIBLE };

// main.c: what the workload counts, and reports when it ends.
extern struct counts {
  uint64_t held_bytes, peak_bytes; // in the card's memory, by the sizes asked for
  unsigned refusals, targets, structures, shared, denoisers;
} counts;

// Prints the result and exits with the verdict.
_Noreturn void finish(enum verdict verdict, const char *format, ...) PRINTF(2, 3);

// resources.c
extern uint64_t limit_bytes;   // holding more than this on the card fails the run
extern uint64_t refused_bytes; // the size of the last allocation that was refused
uint32_t memory_type(uint32_t allowed, enum placement placement);
bool resource_allocate(struct resource *resource, VkMemoryRequirements needs, enum placement placement);
bool buffer_make(struct resource *resource, uint64_t bytes, uint32_t usage, enum placement placement);
void resource_release(struct resource *resource);

// targets.c: a colour attachment of about this size, cleared to the colour and read back through `staging`.
bool target_make(struct resource *target, uint64_t bytes, uint32_t colour, const struct resource *staging);

// structures.c: a mesh of random triangles, and a top level over instances of it. Their input goes through `staging`.
enum { STAGING_BYTES = 1 << 20 };
uint32_t staging_usage(void);
bool structures_make(struct resource levels[2], unsigned short random[3], const struct resource *staging);

// sharing.c. Opening is false if CUDA is absent or does not know the device.
bool cuda_open(void);
void cuda_close(void);
uint64_t cuda_free_bytes(void);
bool cuda_can_allocate(uint64_t bytes);
bool shared_make(struct resource *shared, uint64_t bytes);
void shared_unmap(struct resource *shared);

// scene.c, probe.c and cost.c: what can be done with an open device. Each returns only if all was well.
enum denoiser { DENOISER_REPLAY, DENOISER_OPTIX, DENOISER_NONE };

struct scene_options {
  uint32_t seed, rounds;
  enum denoiser denoiser;
};

void run_scene(const struct scene_options *options);
void run_probe(void);
void run_cost(void);
void run_submit_cost(void);
void keep_to_one_cpu(void); // before the driver starts its threads

// The workload's one Vulkan device. Any error but a refusal of memory ends the run.
#pragma once

#include "workloads/common/driver.h"
#include "workloads/rtx/vulkan.h"

// clang-format off
#define INSTANCE_FUNCTIONS(F)                                                                                          \
  F(DestroyInstance) F(EnumeratePhysicalDevices) F(GetPhysicalDeviceProperties2) F(GetPhysicalDeviceMemoryProperties2) \
  F(GetPhysicalDeviceQueueFamilyProperties) F(EnumerateDeviceExtensionProperties) F(CreateDevice) F(GetDeviceProcAddr)
#define DEVICE_FUNCTIONS(F)                                                                                            \
  F(DestroyDevice) F(GetDeviceQueue) F(QueueSubmit) F(QueueWaitIdle) F(CreateCommandPool) F(DestroyCommandPool)        \
  F(AllocateCommandBuffers) F(BeginCommandBuffer) F(EndCommandBuffer) F(AllocateMemory) F(FreeMemory) F(MapMemory)     \
  F(GetMemoryFdKHR) F(CreateBuffer) F(DestroyBuffer) F(GetBufferMemoryRequirements) F(BindBufferMemory)                \
  F(GetBufferDeviceAddress) F(CreateImage) F(DestroyImage) F(GetImageMemoryRequirements) F(BindImageMemory)            \
  F(CmdPipelineBarrier) F(CmdClearColorImage) F(CmdCopyImageToBuffer) F(GetAccelerationStructureBuildSizesKHR)         \
  F(CreateAccelerationStructureKHR) F(DestroyAccelerationStructureKHR) F(GetAccelerationStructureDeviceAddressKHR)     \
  F(CmdBuildAccelerationStructuresKHR)
// clang-format on
#define DECLARE(name) PFN_vk##name name;

extern struct vk {
  INSTANCE_FUNCTIONS(DECLARE)
  DEVICE_FUNCTIONS(DECLARE)
} vk;

// What the loader says of a physical device.
struct description {
  VkPhysicalDevice physical;
  VkPhysicalDeviceProperties properties;
  struct uuid uuid;
  bool has_budget, has_ray_tracing, has_export;
};

struct heap_figures {
  uint64_t size, budget, usage; // the last two are zero without VK_EXT_memory_budget
};

extern struct gpu {
  VkInstance instance;
  struct description chosen;
  VkPhysicalDeviceMemoryProperties memory;
  VkDevice device;
  VkQueue queue;
  VkCommandPool pool;
  VkCommandBuffer commands;
} gpu;

void vk_check(const char *call, VkResult result);
#define VK_CHECK(name, ...) vk_check("vk" #name, vk.name(__VA_ARGS__))

void gpu_load(void);
void gpu_list(void);

// Chooses the device with this UUID, or else the first NVIDIA one, or else the first, and prints it.
void gpu_choose(const struct uuid *uuid);

void gpu_open(void);
void gpu_close(void);

// Of the largest device-local heap, now.
struct heap_figures gpu_heap(const struct description *description);

// Recording, and then running to completion. A barrier orders everything, and may also change an image's layout.
void gpu_begin(uint32_t usage);
void gpu_barrier(const VkImageMemoryBarrier *image);
void gpu_submit(void);

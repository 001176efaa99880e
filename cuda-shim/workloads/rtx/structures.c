// Acceleration structures, built on the device.
#include "workloads/rtx/rtx.h"

#include <stdlib.h>

enum { MOST_TRIANGLES = 2048, MOST_INSTANCES = 64, SCRATCH_ALIGNMENT = 256 }; // the last is Vulkan's largest
enum { ADDRESSED = VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT };
_Static_assert(MOST_TRIANGLES * 9 * sizeof(float) <= STAGING_BYTES, "a mesh must fit the staging buffer");

uint32_t staging_usage(void) {
  uint32_t as_input = ADDRESSED | VK_BUFFER_USAGE_ACCELERATION_STRUCTURE_BUILD_INPUT_READ_ONLY_BIT_KHR;
  return VK_BUFFER_USAGE_TRANSFER_DST_BIT | (gpu.chosen.has_ray_tracing ? as_input : 0);
}

static VkDeviceAddress address_of(const struct resource *resource) {
  VkBufferDeviceAddressInfo info = {VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO, NULL, resource->buffer};
  return vk.GetBufferDeviceAddress(gpu.device, &info);
}

static bool build(struct resource *level, uint32_t type, const VkAccelerationStructureGeometryKHR *geometry,
                  uint32_t count) {
  VkAccelerationStructureBuildGeometryInfoKHR plan = {VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_BUILD_GEOMETRY_INFO_KHR,
                                                      .type = type, .geometryCount = 1, .pGeometries = geometry};
  VkAccelerationStructureBuildSizesInfoKHR sizes = {.sType =
                                                        VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_BUILD_SIZES_INFO_KHR};
  vk.GetAccelerationStructureBuildSizesKHR(gpu.device, VK_ACCELERATION_STRUCTURE_BUILD_TYPE_DEVICE_KHR, &plan, &count,
                                           &sizes);
  struct resource scratch;
  if (!buffer_make(&scratch, sizes.buildScratchSize + SCRATCH_ALIGNMENT, ADDRESSED | VK_BUFFER_USAGE_STORAGE_BUFFER_BIT,
                   ON_CARD))
    return false;
  bool made = buffer_make(level, sizes.accelerationStructureSize,
                          ADDRESSED | VK_BUFFER_USAGE_ACCELERATION_STRUCTURE_STORAGE_BIT_KHR, ON_CARD);
  if (made) {
    VkAccelerationStructureCreateInfoKHR info = {VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_CREATE_INFO_KHR,
                                                 .buffer = level->buffer, .size = sizes.accelerationStructureSize,
                                                 .type = type};
    VK_CHECK(CreateAccelerationStructureKHR, gpu.device, &info, NULL, &level->structure);
    plan.dstAccelerationStructure = level->structure;
    plan.scratchData = round_up(address_of(&scratch), SCRATCH_ALIGNMENT);
    const VkAccelerationStructureBuildRangeInfoKHR *range =
        &(VkAccelerationStructureBuildRangeInfoKHR){.primitiveCount = count};
    gpu_begin(0);
    vk.CmdBuildAccelerationStructuresKHR(gpu.commands, 1, &plan, &range);
    gpu_submit();
    counts.structures++;
  }
  resource_release(&scratch);
  return made;
}

static bool build_mesh(struct resource *mesh, unsigned short random[3], const struct resource *staging) {
  uint32_t triangles = 1 + nrand48(random) % MOST_TRIANGLES;
  float *coordinates = staging->mapped;
  for (uint32_t i = 0; i < triangles * 9; i++) coordinates[i] = erand48(random);
  VkAccelerationStructureGeometryKHR geometry = {
      .sType = VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_KHR,
      .geometryType = VK_GEOMETRY_TYPE_TRIANGLES_KHR,
      .geometry.triangles = {VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_TRIANGLES_DATA_KHR,
                             .vertexFormat = VK_FORMAT_R32G32B32_SFLOAT, .vertexData = address_of(staging),
                             .vertexStride = 3 * sizeof(float), .maxVertex = triangles * 3 - 1,
                             .indexType = VK_INDEX_TYPE_NONE_KHR},
  };
  return build(mesh, VK_ACCELERATION_STRUCTURE_TYPE_BOTTOM_LEVEL_KHR, &geometry, triangles);
}

static bool build_top(struct resource *top, const struct resource *mesh, uint32_t count,
                      const struct resource *staging) {
  VkAccelerationStructureDeviceAddressInfoKHR of_mesh = {
      VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_DEVICE_ADDRESS_INFO_KHR, NULL, mesh->structure};
  VkAccelerationStructureInstanceKHR *instances = staging->mapped;
  for (uint32_t i = 0; i < count; i++)
    instances[i] = (VkAccelerationStructureInstanceKHR){
        .transform = {{1, 0, 0, 2.0f * i}, {0, 1, 0, 0}, {0, 0, 1, 0}},
        .mask = 0xff,
        .accelerationStructureReference = vk.GetAccelerationStructureDeviceAddressKHR(gpu.device, &of_mesh),
    };
  VkAccelerationStructureGeometryKHR geometry = {
      .sType = VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_KHR,
      .geometryType = VK_GEOMETRY_TYPE_INSTANCES_KHR,
      .geometry.instances = {VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_INSTANCES_DATA_KHR,
                             .data = address_of(staging)},
  };
  return build(top, VK_ACCELERATION_STRUCTURE_TYPE_TOP_LEVEL_KHR, &geometry, count);
}

bool structures_make(struct resource levels[2], unsigned short random[3], const struct resource *staging) {
  if (!build_mesh(&levels[0], random, staging)) return false;
  if (build_top(&levels[1], &levels[0], 1 + nrand48(random) % MOST_INSTANCES, staging)) return true;
  resource_release(&levels[0]);
  return false;
}

// The rest of Vulkan that the rtx workload uses, in the manner of abi/vulkan.h.
#pragma once

#include "abi/vulkan_queues.h"

typedef uint64_t VkDeviceAddress;
typedef struct VkImage_T *VkImage;
typedef struct VkAccelerationStructureKHR_T *VkAccelerationStructureKHR;

enum {
  VK_API_VERSION_1_2 = 1 << 22 | 2 << 12,
  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT = 2,

  VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 1,
  VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT = 2,
  VK_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD_BIT = 1,

  VK_BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20,
  VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT = 0x20000,
  VK_BUFFER_USAGE_ACCELERATION_STRUCTURE_BUILD_INPUT_READ_ONLY_BIT_KHR = 0x80000,
  VK_BUFFER_USAGE_ACCELERATION_STRUCTURE_STORAGE_BIT_KHR = 0x100000,

  VK_FORMAT_R8G8B8A8_UINT = 41,
  VK_FORMAT_R32G32B32_SFLOAT = 106,
  VK_IMAGE_TYPE_2D = 1,
  VK_SAMPLE_COUNT_1_BIT = 1,
  VK_IMAGE_USAGE_TRANSFER_SRC_BIT = 1,
  VK_IMAGE_USAGE_TRANSFER_DST_BIT = 2,
  VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT = 0x10,
  VK_IMAGE_ASPECT_COLOR_BIT = 1,
  VK_IMAGE_LAYOUT_GENERAL = 1,

  VK_ACCESS_MEMORY_READ_BIT = 0x8000,
  VK_ACCESS_MEMORY_WRITE_BIT = 0x10000,

  VK_INDEX_TYPE_NONE_KHR = 1000165000,
  VK_GEOMETRY_TYPE_TRIANGLES_KHR = 0,
  VK_GEOMETRY_TYPE_INSTANCES_KHR = 2,
  VK_ACCELERATION_STRUCTURE_TYPE_TOP_LEVEL_KHR = 0,
  VK_ACCELERATION_STRUCTURE_TYPE_BOTTOM_LEVEL_KHR = 1,
  VK_ACCELERATION_STRUCTURE_BUILD_TYPE_DEVICE_KHR = 1,

  VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO = 1,
  VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO = 2,
  VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO = 3,
  VK_STRUCTURE_TYPE_SUBMIT_INFO = 4,
  VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO = 14,
  VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER = 45,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2 = 1000059006,
  VK_STRUCTURE_TYPE_EXTERNAL_MEMORY_BUFFER_CREATE_INFO = 1000072000,
  VK_STRUCTURE_TYPE_MEMORY_GET_FD_INFO_KHR = 1000074002,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_BUILD_GEOMETRY_INFO_KHR = 1000150000,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_DEVICE_ADDRESS_INFO_KHR = 1000150002,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_INSTANCES_DATA_KHR = 1000150004,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_TRIANGLES_DATA_KHR = 1000150005,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_GEOMETRY_KHR = 1000150006,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ACCELERATION_STRUCTURE_FEATURES_KHR = 1000150013,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_CREATE_INFO_KHR = 1000150017,
  VK_STRUCTURE_TYPE_ACCELERATION_STRUCTURE_BUILD_SIZES_INFO_KHR = 1000150020,
  VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO = 1000244001,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES = 1000257000,
  VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_RAY_TRACING_PIPELINE_FEATURES_KHR = 1000347000,
};

typedef struct VkExtensionProperties {
  char extensionName[256];
  uint32_t specVersion;
} VkExtensionProperties;

typedef struct VkPhysicalDeviceBufferDeviceAddressFeatures {
  VkStructureType sType;
  void *pNext;
  uint32_t bufferDeviceAddress;
  uint32_t unread[2];
} VkPhysicalDeviceBufferDeviceAddressFeatures;

typedef struct VkPhysicalDeviceAccelerationStructureFeaturesKHR {
  VkStructureType sType;
  void *pNext;
  uint32_t accelerationStructure;
  uint32_t unread[4];
} VkPhysicalDeviceAccelerationStructureFeaturesKHR;

typedef struct VkPhysicalDeviceRayTracingPipelineFeaturesKHR {
  VkStructureType sType;
  void *pNext;
  uint32_t rayTracingPipeline;
  uint32_t unread[4];
} VkPhysicalDeviceRayTracingPipelineFeaturesKHR;

typedef struct VkBufferDeviceAddressInfo {
  VkStructureType sType;
  const void *pNext;
  VkBuffer buffer;
} VkBufferDeviceAddressInfo;

typedef struct VkExternalMemoryBufferCreateInfo {
  VkStructureType sType;
  const void *pNext;
  uint32_t handleTypes;
} VkExternalMemoryBufferCreateInfo;

typedef struct VkExportMemoryAllocateInfo {
  VkStructureType sType;
  const void *pNext;
  uint32_t handleTypes;
} VkExportMemoryAllocateInfo;

typedef struct VkMemoryGetFdInfoKHR {
  VkStructureType sType;
  const void *pNext;
  VkDeviceMemory memory;
  uint32_t handleType;
} VkMemoryGetFdInfoKHR;

typedef struct VkExtent3D {
  uint32_t width;
  uint32_t height;
  uint32_t depth;
} VkExtent3D;

typedef struct VkOffset3D {
  int32_t x;
  int32_t y;
  int32_t z;
} VkOffset3D;

typedef struct VkImageCreateInfo {
  VkStructureType sType;
  const void *pNext;
  uint32_t flags;
  uint32_t imageType;
  uint32_t format;
  VkExtent3D extent;
  uint32_t mipLevels;
  uint32_t arrayLayers;
  uint32_t samples;
  uint32_t tiling;
  uint32_t usage;
  uint32_t unread[7];
} VkImageCreateInfo;

typedef struct VkImageSubresourceRange {
  uint32_t aspectMask;
  uint32_t baseMipLevel;
  uint32_t levelCount;
  uint32_t baseArrayLayer;
  uint32_t layerCount;
} VkImageSubresourceRange;

typedef struct VkImageSubresourceLayers {
  uint32_t aspectMask;
  uint32_t mipLevel;
  uint32_t baseArrayLayer;
  uint32_t layerCount;
} VkImageSubresourceLayers;

typedef struct VkImageMemoryBarrier {
  VkStructureType sType;
  const void *pNext;
  uint32_t srcAccessMask;
  uint32_t dstAccessMask;
  uint32_t oldLayout;
  uint32_t newLayout;
  uint32_t unread[2];
  VkImage image;
  VkImageSubresourceRange subresourceRange;
} VkImageMemoryBarrier;

typedef struct VkBufferImageCopy {
  uint64_t unread[2];
  VkImageSubresourceLayers imageSubresource;
  VkOffset3D imageOffset;
  VkExtent3D imageExtent;
} VkBufferImageCopy;

typedef union VkClearColorValue {
  uint32_t uint32[4];
} VkClearColorValue;

typedef struct VkAccelerationStructureGeometryTrianglesDataKHR {
  VkStructureType sType;
  const void *pNext;
  uint32_t vertexFormat;
  VkDeviceAddress vertexData;
  VkDeviceSize vertexStride;
  uint32_t maxVertex;
  uint32_t indexType;
  uint64_t unread[2];
} VkAccelerationStructureGeometryTrianglesDataKHR;

typedef struct VkAccelerationStructureGeometryInstancesDataKHR {
  VkStructureType sType;
  const void *pNext;
  uint32_t arrayOfPointers;
  VkDeviceAddress data;
} VkAccelerationStructureGeometryInstancesDataKHR;

typedef union VkAccelerationStructureGeometryDataKHR {
  VkAccelerationStructureGeometryTrianglesDataKHR triangles;
  VkAccelerationStructureGeometryInstancesDataKHR instances;
} VkAccelerationStructureGeometryDataKHR;

typedef struct VkAccelerationStructureGeometryKHR {
  VkStructureType sType;
  const void *pNext;
  uint32_t geometryType;
  VkAccelerationStructureGeometryDataKHR geometry;
  uint32_t flags;
} VkAccelerationStructureGeometryKHR;

typedef struct VkAccelerationStructureInstanceKHR {
  float transform[3][4];
  uint32_t instanceCustomIndex : 24;
  uint32_t mask : 8;
  uint32_t unread[1];
  uint64_t accelerationStructureReference;
} VkAccelerationStructureInstanceKHR;

typedef struct VkAccelerationStructureBuildGeometryInfoKHR {
  VkStructureType sType;
  const void *pNext;
  uint32_t type;
  uint32_t unreadUpdate[5];
  VkAccelerationStructureKHR dstAccelerationStructure;
  uint32_t geometryCount;
  const VkAccelerationStructureGeometryKHR *pGeometries;
  uint64_t unread[1];
  VkDeviceAddress scratchData;
} VkAccelerationStructureBuildGeometryInfoKHR;

typedef struct VkAccelerationStructureBuildRangeInfoKHR {
  uint32_t primitiveCount;
  uint32_t unread[3];
} VkAccelerationStructureBuildRangeInfoKHR;

typedef struct VkAccelerationStructureBuildSizesInfoKHR {
  VkStructureType sType;
  const void *pNext;
  VkDeviceSize accelerationStructureSize;
  VkDeviceSize updateScratchSize;
  VkDeviceSize buildScratchSize;
} VkAccelerationStructureBuildSizesInfoKHR;

typedef struct VkAccelerationStructureCreateInfoKHR {
  VkStructureType sType;
  const void *pNext;
  uint32_t createFlags;
  VkBuffer buffer;
  VkDeviceSize offset;
  VkDeviceSize size;
  uint32_t type;
  VkDeviceAddress deviceAddress;
} VkAccelerationStructureCreateInfoKHR;

typedef struct VkAccelerationStructureDeviceAddressInfoKHR {
  VkStructureType sType;
  const void *pNext;
  VkAccelerationStructureKHR accelerationStructure;
} VkAccelerationStructureDeviceAddressInfoKHR;

typedef VkResult (*PFN_vkEnumerateDeviceExtensionProperties)(VkPhysicalDevice, const char *, uint32_t *,
                                                             VkExtensionProperties *);
typedef VkResult (*PFN_vkGetMemoryFdKHR)(VkDevice, const VkMemoryGetFdInfoKHR *, int *);
typedef VkDeviceAddress (*PFN_vkGetBufferDeviceAddress)(VkDevice, const VkBufferDeviceAddressInfo *);
typedef VkResult (*PFN_vkCreateImage)(VkDevice, const VkImageCreateInfo *, const VkAllocationCallbacks *, VkImage *);
typedef void (*PFN_vkDestroyImage)(VkDevice, VkImage, const VkAllocationCallbacks *);
typedef void (*PFN_vkGetImageMemoryRequirements)(VkDevice, VkImage, VkMemoryRequirements *);
typedef VkResult (*PFN_vkBindImageMemory)(VkDevice, VkImage, VkDeviceMemory, VkDeviceSize);
typedef void (*PFN_vkCmdClearColorImage)(VkCommandBuffer, VkImage, uint32_t, const VkClearColorValue *, uint32_t,
                                         const VkImageSubresourceRange *);
typedef void (*PFN_vkCmdCopyImageToBuffer)(VkCommandBuffer, VkImage, uint32_t, VkBuffer, uint32_t,
                                           const VkBufferImageCopy *);
typedef void (*PFN_vkGetAccelerationStructureBuildSizesKHR)(VkDevice, uint32_t,
                                                            const VkAccelerationStructureBuildGeometryInfoKHR *,
                                                            const uint32_t *,
                                                            VkAccelerationStructureBuildSizesInfoKHR *);
typedef VkResult (*PFN_vkCreateAccelerationStructureKHR)(VkDevice, const VkAccelerationStructureCreateInfoKHR *,
                                                         const VkAllocationCallbacks *, VkAccelerationStructureKHR *);
typedef void (*PFN_vkDestroyAccelerationStructureKHR)(VkDevice, VkAccelerationStructureKHR,
                                                      const VkAllocationCallbacks *);
typedef VkDeviceAddress (*PFN_vkGetAccelerationStructureDeviceAddressKHR)(
    VkDevice, const VkAccelerationStructureDeviceAddressInfoKHR *);
typedef void (*PFN_vkCmdBuildAccelerationStructuresKHR)(VkCommandBuffer, uint32_t,
                                                        const VkAccelerationStructureBuildGeometryInfoKHR *,
                                                        const VkAccelerationStructureBuildRangeInfoKHR *const *);

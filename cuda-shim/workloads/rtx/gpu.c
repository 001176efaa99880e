#include "workloads/rtx/rtx.h"

#include <dlfcn.h>
#include <string.h>

enum { MOST_DEVICES = 64, MOST_EXTENSIONS = 1024, MOST_FAMILIES = 32 };

struct vk vk;
struct gpu gpu;
static struct description described[MOST_DEVICES];

void vk_check(const char *call, VkResult result) {
  if (result < VK_SUCCESS) finish(VERDICT_FAIL, "%s gave error %d", call, result);
}

void gpu_load(void) {
  void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
  if (!loader) finish(VERDICT_UNAVAILABLE, "no Vulkan loader: %s", dlerror());
  PFN_vkGetInstanceProcAddr address = (PFN_vkGetInstanceProcAddr)dlsym(loader, "vkGetInstanceProcAddr");

  VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_2};
  VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkResult result = ((PFN_vkCreateInstance)address(NULL, "vkCreateInstance"))(&info, NULL, &gpu.instance);
  if (result != VK_SUCCESS) finish(VERDICT_UNAVAILABLE, "no Vulkan driver: vkCreateInstance gave error %d", result);
#define FIND(name) vk.name = (PFN_vk##name)address(gpu.instance, "vk" #name);
  INSTANCE_FUNCTIONS(FIND)
#undef FIND
}

static struct description describe(VkPhysicalDevice physical) {
  VkPhysicalDeviceIDProperties id = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ID_PROPERTIES};
  VkPhysicalDeviceProperties2 properties = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, .pNext = &id};
  vk.GetPhysicalDeviceProperties2(physical, &properties);
  struct description found = {.physical = physical, .properties = properties.properties};
  memcpy(found.uuid.bytes, id.deviceUUID, sizeof found.uuid.bytes);

  static VkExtensionProperties extensions[MOST_EXTENSIONS];
  uint32_t count = COUNT(extensions);
  VK_CHECK(EnumerateDeviceExtensionProperties, physical, NULL, &count, extensions);
  for (uint32_t i = 0; i < count; i++) {
    found.has_budget |= !strcmp(extensions[i].extensionName, "VK_EXT_memory_budget");
    found.has_export |= !strcmp(extensions[i].extensionName, "VK_KHR_external_memory_fd");
    found.has_ray_tracing |= !strcmp(extensions[i].extensionName, "VK_KHR_ray_tracing_pipeline");
  }
  if (found.properties.apiVersion < VK_API_VERSION_1_2) found.has_ray_tracing = false;
  return found;
}

static uint32_t describe_all(void) {
  VkPhysicalDevice devices[MOST_DEVICES];
  uint32_t count = COUNT(devices);
  if (vk.EnumeratePhysicalDevices(gpu.instance, &count, devices) < VK_SUCCESS || !count)
    finish(VERDICT_UNAVAILABLE, "Vulkan has no device");
  for (uint32_t i = 0; i < count; i++) described[i] = describe(devices[i]);
  return count;
}

struct heap_figures gpu_heap(const struct description *description) {
  VkPhysicalDeviceMemoryBudgetPropertiesEXT budget = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT};
  VkPhysicalDeviceMemoryProperties2 memory = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PROPERTIES_2,
                                              .pNext = description->has_budget ? &budget : NULL};
  vk.GetPhysicalDeviceMemoryProperties2(description->physical, &memory);
  if (description == &gpu.chosen) gpu.memory = memory.memoryProperties;
  struct heap_figures largest = {0};
  for (uint32_t i = 0; i < memory.memoryProperties.memoryHeapCount; i++) {
    VkMemoryHeap heap = memory.memoryProperties.memoryHeaps[i];
    if (heap.flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT && heap.size > largest.size)
      largest = (struct heap_figures){heap.size, budget.heapBudget[i], budget.heapUsage[i]};
  }
  return largest;
}

static const char *json_bool(bool value) { return value ? "true" : "false"; }
static bool is_nvidia(const struct description *device) { return device->properties.vendorID == NVIDIA_VENDOR_ID; }

static void print_device(const struct description *device) {
  char uuid[UUID_TEXT];
  uuid_format(&device->uuid, uuid);
  struct heap_figures heap = gpu_heap(device);
  fputs("{\"event\":\"device\",\"name\":", stdout);
  print_string(device->properties.deviceName);
  printf(",\"uuid\":\"%s\",\"nvidia\":%s,\"rayTracing\":%s,\"heapBytes\":%" PRIu64, uuid, json_bool(is_nvidia(device)),
         json_bool(device->has_ray_tracing), heap.size);
  if (device->has_budget)
    printf(",\"budgetBytes\":%" PRIu64 ",\"usageBytes\":%" PRIu64 "}\n", heap.budget, heap.usage);
  else
    puts(",\"budgetBytes\":null,\"usageBytes\":null}");
}

void gpu_list(void) {
  for (uint32_t i = 0, count = describe_all(); i < count; i++) print_device(&described[i]);
}

void gpu_choose(const struct uuid *uuid) {
  uint32_t count = describe_all(), at = 0;
  while (at < count && !(uuid ? uuid_equal(uuid, &described[at].uuid) : is_nvidia(&described[at]))) at++;
  if (at == count && uuid)
    finish(VERDICT_UNAVAILABLE, "Vulkan does not list that card: in a container, add `graphics` to "
                                "NVIDIA_DRIVER_CAPABILITIES; on a host, install the driver's Vulkan part");
  gpu.chosen = described[at % count];
  print_device(&gpu.chosen);
}

static uint32_t queue_family(void) {
  VkQueueFamilyProperties families[MOST_FAMILIES];
  uint32_t count = COUNT(families);
  vk.GetPhysicalDeviceQueueFamilyProperties(gpu.chosen.physical, &count, families);
  for (uint32_t i = 0; i < count; i++)
    if (families[i].queueFlags & VK_QUEUE_COMPUTE_BIT) return i;
  finish(VERDICT_UNAVAILABLE, "the device has no compute queue");
}

static VkResult create_device(uint32_t family) {
  VkPhysicalDeviceBufferDeviceAddressFeatures addresses = {
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_BUFFER_DEVICE_ADDRESS_FEATURES, .bufferDeviceAddress = true};
  VkPhysicalDeviceAccelerationStructureFeaturesKHR structures = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_ACCELERATION_STRUCTURE_FEATURES_KHR, &addresses, .accelerationStructure = true};
  VkPhysicalDeviceRayTracingPipelineFeaturesKHR pipelines = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_RAY_TRACING_PIPELINE_FEATURES_KHR, &structures, .rayTracingPipeline = true};
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueFamilyIndex = family,
                                   .queueCount = 1, .pQueuePriorities = &(float){1}};
  const char *extensions[4];
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue, .ppEnabledExtensionNames = extensions};
  if (gpu.chosen.has_export) extensions[info.enabledExtensionCount++] = "VK_KHR_external_memory_fd";
  if (gpu.chosen.has_ray_tracing) {
    extensions[info.enabledExtensionCount++] = "VK_KHR_acceleration_structure";
    extensions[info.enabledExtensionCount++] = "VK_KHR_deferred_host_operations";
    extensions[info.enabledExtensionCount++] = "VK_KHR_ray_tracing_pipeline";
    info.pNext = &pipelines;
  }
  return vk.CreateDevice(gpu.chosen.physical, &info, NULL, &gpu.device);
}

void gpu_open(void) {
  uint32_t family = queue_family();
  VkResult result = create_device(family);
  if (result == VK_ERROR_OUT_OF_DEVICE_MEMORY) {
    counts.refusals++;
    finish(VERDICT_FAIL, "the limit has no room for a Vulkan device: raise it");
  }
  vk_check("vkCreateDevice", result);
#define FIND(name) vk.name = (PFN_vk##name)vk.GetDeviceProcAddr(gpu.device, "vk" #name);
  DEVICE_FUNCTIONS(FIND)
#undef FIND
  vk.GetDeviceQueue(gpu.device, family, 0, &gpu.queue);
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, family};
  VK_CHECK(CreateCommandPool, gpu.device, &pool, NULL, &gpu.pool);
  VkCommandBufferAllocateInfo commands = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = gpu.pool,
                                          .commandBufferCount = 1};
  VK_CHECK(AllocateCommandBuffers, gpu.device, &commands, &gpu.commands);
}

void gpu_close(void) {
  if (gpu.pool) {
    vk.DestroyCommandPool(gpu.device, gpu.pool, NULL);
    vk.DestroyDevice(gpu.device, NULL);
  }
  vk.DestroyInstance(gpu.instance, NULL);
}

void gpu_barrier(const VkImageMemoryBarrier *image) {
  VkMemoryBarrier all = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_MEMORY_WRITE_BIT,
                         VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  vk.CmdPipelineBarrier(gpu.commands, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT,
                        VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &all, 0, NULL,
                        image != NULL, image);
}

void gpu_begin(uint32_t usage) {
  VK_CHECK(BeginCommandBuffer, gpu.commands,
           &(VkCommandBufferBeginInfo){.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, .flags = usage});
}

void gpu_submit(void) {
  gpu_barrier(NULL);
  VK_CHECK(EndCommandBuffer, gpu.commands);
  VkSubmitInfo info = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &gpu.commands};
  VK_CHECK(QueueSubmit, gpu.queue, 1, &info, NULL);
  VK_CHECK(QueueWaitIdle, gpu.queue);
}

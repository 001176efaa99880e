// Takes 64 MiB blocks from Vulkan's first device until one is refused. It says how many it got, and which library
// would be the first to see a frame.
#include <dlfcn.h>
#include <stdio.h>
#include <vulkan/vulkan.h>

enum { MOST_BLOCKS = 24, BLOCK_BYTES = 64 << 20, ENDED_FULL = 3 };

int main(void) {
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = VK_API_VERSION_1_1};
  VkInstanceCreateInfo instance_info = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                   .pQueuePriorities = &(float){1}};
  VkDeviceCreateInfo device_info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                    NULL,
                                    0,
                                    1,
                                    &queue,
                                    .enabledExtensionCount = 1,
                                    .ppEnabledExtensionNames = &(const char *){"VK_KHR_swapchain"}};
  VkMemoryAllocateInfo block = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, BLOCK_BYTES, 0};
  VkInstance instance;
  VkPhysicalDevice physical;
  VkDevice device;
  VkDeviceMemory memory;
  if (vkCreateInstance(&instance_info, NULL, &instance) ||
      vkEnumeratePhysicalDevices(instance, &(uint32_t){1}, &physical) ||
      vkCreateDevice(physical, &device_info, NULL, &device))
    return 1;
  int blocks = 0;
  while (blocks < MOST_BLOCKS && !vkAllocateMemory(device, &block, NULL, &memory)) blocks++;
  Dl_info first;
  dladdr(vkGetDeviceProcAddr(device, "vkQueuePresentKHR"), &first);
  printf("%d blocks, through %s\n", blocks, first.dli_fname);
  return ENDED_FULL;
}

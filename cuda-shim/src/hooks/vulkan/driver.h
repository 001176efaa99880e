#pragma once

// What to give out in place of a Vulkan driver's vk_icdGetInstanceProcAddr.
void *vulkan_wrap_driver(void *get_address);

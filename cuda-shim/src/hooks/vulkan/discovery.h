#pragma once

// Call it on any sign that the process uses Vulkan. If the loader could not be told of the layer, says so, once.
void vulkan_warn_if_lost(void);

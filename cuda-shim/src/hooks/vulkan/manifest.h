// The file by which the Vulkan loader learns of the layer.
#pragma once

#include "base/base.h"

#define LAYER_NAME "VK_LAYER_VGPU_quota"
#define MANIFEST_FOLDER "/vulkan/implicit_layer.d"

enum { MANIFEST_PATH_MAX = 1024 };

// Finds a folder whose MANIFEST_FOLDER holds a manifest for this very library: the library's own folder, or else one
// of this user's, where it is written if need be. False if there is nowhere to write.
bool manifest_find(char root[MANIFEST_PATH_MAX]);

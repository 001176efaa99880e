// Render targets.
#include "workloads/rtx/rtx.h"

#include <string.h>

enum { WIDTH = 1920, MOST_HEIGHT = 4096, PIXEL_BYTES = 4 };

static void clear_and_read_corner(VkImage image, uint32_t height, const uint8_t channels[4], VkBuffer staging) {
  VkImageMemoryBarrier first_use = {VK_STRUCTURE_TYPE_IMAGE_MEMORY_BARRIER, .dstAccessMask = VK_ACCESS_MEMORY_WRITE_BIT,
                                    .newLayout = VK_IMAGE_LAYOUT_GENERAL, .image = image,
                                    .subresourceRange = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1}};
  VkClearColorValue colour = {{channels[0], channels[1], channels[2], channels[3]}};
  VkBufferImageCopy corner = {.imageSubresource = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1},
                              .imageOffset = {WIDTH - 1, height - 1, 0},
                              .imageExtent = {1, 1, 1}};
  gpu_begin(0);
  gpu_barrier(&first_use);
  vk.CmdClearColorImage(gpu.commands, image, VK_IMAGE_LAYOUT_GENERAL, &colour, 1, &first_use.subresourceRange);
  gpu_barrier(NULL);
  vk.CmdCopyImageToBuffer(gpu.commands, image, VK_IMAGE_LAYOUT_GENERAL, staging, 1, &corner);
  gpu_submit();
}

bool target_make(struct resource *target, uint64_t bytes, uint32_t colour, const struct resource *staging) {
  uint32_t height = min64(bytes / (WIDTH * PIXEL_BYTES) + 1, MOST_HEIGHT);
  VkImageCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
      .imageType = VK_IMAGE_TYPE_2D,
      .format = VK_FORMAT_R8G8B8A8_UINT,
      .extent = {WIDTH, height, 1},
      .mipLevels = 1,
      .arrayLayers = 1,
      .samples = VK_SAMPLE_COUNT_1_BIT,
      .usage = VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT | VK_IMAGE_USAGE_TRANSFER_SRC_BIT | VK_IMAGE_USAGE_TRANSFER_DST_BIT,
  };
  *target = (struct resource){0};
  VK_CHECK(CreateImage, gpu.device, &info, NULL, &target->image);
  VkMemoryRequirements needs;
  vk.GetImageMemoryRequirements(gpu.device, target->image, &needs);
  if (!resource_allocate(target, needs, ON_CARD)) return false;
  VK_CHECK(BindImageMemory, gpu.device, target->image, target->memory, 0);

  clear_and_read_corner(target->image, height, (const uint8_t *)&colour, staging->buffer);
  if (memcmp(staging->mapped, &colour, PIXEL_BYTES)) finish(VERDICT_FAIL, "a render target did not keep its colour");
  counts.targets++;
  return true;
}

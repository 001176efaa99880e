// Memory from cuMemCreate that is mapped into a sparse or deferred array, which keeps it alive.
#include "hooks/cuda/blocks.h"
#include "hooks/cuda/virtual.h"

#include <stdlib.h>

// A box within one level and layer of an array. A mip tail is a level of its own, with one dimension.
struct region {
  uint64_t plane, start[3], end[3];
};

struct tile {
  struct tile *next;
  struct region region;
  struct physical *physical;
};

static struct region region_of(const CUarrayMapInfo *info) {
  if (info->subresourceType != CU_ARRAY_SPARSE_SUBRESOURCE_TYPE_SPARSE_LEVEL) {
    __auto_type tail = info->subresource.miptail;
    return (struct region){(uint64_t)UINT32_MAX << 32 | tail.layer, {tail.offset}, {tail.offset + tail.size}};
  }
  __auto_type box = info->subresource.sparseLevel;
  return (struct region){
      (uint64_t)box.level << 32 | box.layer,
      {box.offsetX, box.offsetY, box.offsetZ},
      {box.offsetX + box.extentWidth, box.offsetY + box.extentHeight, box.offsetZ + box.extentDepth}};
}

static bool covers(const struct region *outer, const struct region *inner) {
  for (unsigned i = 0; i < COUNT(outer->start); i++)
    if (inner->start[i] < outer->start[i] || inner->end[i] > outer->end[i]) return false;
  return outer->plane == inner->plane;
}

// Moves the array's tiles within the region, or with none all of them, to the loose list. A tile that is unmapped a
// part at a time stays charged until its array goes.
static struct tile *loosen(struct cuda *cuda, uintptr_t array, const struct region *region) {
  struct tile *kept = (struct tile *)map_take(&cuda->tiles, array);
  for (struct tile **link = &kept, *tile; (tile = *link);) {
    if (region && !covers(region, &tile->region)) {
      link = &tile->next;
      continue;
    }
    *link = tile->next;
    tile->next = cuda->loose_tiles;
    cuda->loose_tiles = tile;
  }
  return kept;
}

void tiles_detach(struct cuda *cuda, uintptr_t array) { loosen(cuda, array, NULL); }

void tiles_collect(struct cuda *cuda) {
  cuda_lock(cuda);
  struct tile *tile = cuda->loose_tiles;
  cuda->loose_tiles = NULL;
  cuda_unlock(cuda);
  for (struct tile *next; tile; tile = next) {
    next = tile->next;
    physical_drop(cuda, tile->physical);
    free(tile);
  }
}

static void note(struct cuda *cuda, const CUarrayMapInfo *info) {
  uintptr_t array = (uintptr_t)info->resource.array;
  struct region region = region_of(info);
  // A deferred array is mapped whole, whatever the region says.
  const struct map_entry *entry = map_find(&cuda->arrays, array);
  bool whole = entry && array_is_deferred(entry->value);
  struct tile *tiles = loosen(cuda, array, whole ? NULL : &region);
  struct tile *tile = info->memOperationType == CU_MEM_OPERATION_TYPE_MAP ? malloc(sizeof *tile) : NULL;
  if (tile) *tile = (struct tile){tiles, region, physical_refer(cuda, info->memHandle.memHandle)}, tiles = tile;
  if (tiles) map_put(&cuda->tiles, array, (uintptr_t)tiles);
}

static CUresult note_all(struct cuda *cuda, CUresult result, const CUarrayMapInfo *infos, unsigned count) {
  if (!cuda || result != CUDA_SUCCESS) return result;
  cuda_lock(cuda);
  for (unsigned i = 0; i < count; i++) note(cuda, &infos[i]);
  cuda_unlock(cuda);
  tiles_collect(cuda);
  return result;
}

CUresult cuMemMapArrayAsync(CUarrayMapInfo *infos, unsigned int count, CUstream stream) {
  struct cuda *cuda = cuda_state();
  return note_all(cuda, driver.cuMemMapArrayAsync(infos, count, stream), infos, count);
}

CUresult cuMemMapArrayAsync_ptsz(CUarrayMapInfo *infos, unsigned int count, CUstream stream) {
  struct cuda *cuda = cuda_state();
  return note_all(cuda, driver.cuMemMapArrayAsync_ptsz(infos, count, stream), infos, count);
}

// Arrays and mipmaps. Both are a CUarray_st; a mipmap's levels are views that own nothing.
#include "driver.h"

#include <stdlib.h>
#include <string.h>

enum shape { PLAIN, MIPMAP, LEVEL };
enum { MAX_EXTENT = 1 << 17, MAX_DEPTH = 1 << 14, MAX_LEVELS = 18, MAPPING_ALIGNMENT = 65536 };

struct binding {
  struct binding *next;
  struct physical *physical;
  char region[sizeof((CUarrayMapInfo *)0)->subresource];
};

struct CUarray_st {
  struct object object;
  enum shape shape;
  CUcontext context;
  CUDA_ARRAY3D_DESCRIPTOR description;
  unsigned level_count;
  uint64_t bytes;
  struct block *block; // one of these three
  CUexternalMemory external;
  struct binding *bindings;
  CUarray *levels;
};

static struct slab arrays = SLAB(struct CUarray_st, 1 << 21);

static unsigned element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *description) {
  unsigned channels = description->NumChannels, format = description->Format;
  if (channels != 1 && channels != 2 && channels != 4) return 0;
  switch (format) {
  case CU_AD_FORMAT_UNSIGNED_INT8:
  case CU_AD_FORMAT_SIGNED_INT8: return channels;
  case CU_AD_FORMAT_UNSIGNED_INT16:
  case CU_AD_FORMAT_SIGNED_INT16:
  case CU_AD_FORMAT_HALF: return 2 * channels;
  case CU_AD_FORMAT_UNSIGNED_INT32:
  case CU_AD_FORMAT_SIGNED_INT32:
  case CU_AD_FORMAT_FLOAT: return 4 * channels;
  }
  // The normalised formats come in threes, of 8 and then 16 bits.
  if (format < CU_AD_FORMAT_UNORM_INT8X1 || format > CU_AD_FORMAT_SNORM_INT16X4) return 0;
  return ((format - CU_AD_FORMAT_UNORM_INT8X1) / 3 % 2 + 1) * channels;
}

static size_t halved(size_t extent, unsigned level) { return extent ? max64(extent >> level, 1) : 0; }

static CUDA_ARRAY3D_DESCRIPTOR level_of(CUDA_ARRAY3D_DESCRIPTOR whole, unsigned level) {
  whole.Width = halved(whole.Width, level);
  whole.Height = halved(whole.Height, level);
  if (!(whole.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP))) whole.Depth = halved(whole.Depth, level);
  return whole;
}

static CUresult array_new(const CUDA_ARRAY3D_DESCRIPTOR *whole, enum shape shape, unsigned levels, CUarray *made) {
  IN_CONTEXT();
  REQUIRE(whole && element_bytes(whole) && whole->Width && whole->Width <= MAX_EXTENT);
  REQUIRE(whole->Height <= MAX_EXTENT && whole->Depth <= MAX_DEPTH);
  REQUIRE(whole->Height || !whole->Depth || whole->Flags & CUDA_ARRAY3D_LAYERED);
  CUarray array = *made = slab_new(&arrays);
  if (!array) return CUDA_ERROR_OUT_OF_MEMORY;
  array->shape = shape;
  array->context = context;
  array->description = *whole;
  uint64_t longest = max64(whole->Width, max64(whole->Height, whole->Depth));
  array->level_count = min64(max64(levels, 1), 64 - __builtin_clzll(longest));
  for (unsigned level = 0; level < array->level_count; level++) {
    CUDA_ARRAY3D_DESCRIPTOR part = level_of(*whole, level);
    uint64_t rows = part.Height ? round_up(part.Height, machine->knobs.array_rows) : 1;
    array->bytes +=
        round_up(part.Width * element_bytes(whole), machine->knobs.array_row_bytes) * rows * max64(part.Depth, 1);
  }
  array->bytes = round_up(array->bytes, machine->knobs.array_size_bytes);
  return CUDA_SUCCESS;
}

static bool is_unbacked(CUarray array) {
  return array->description.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
}

static CUresult allocate_backing(CUarray array) {
  if (is_unbacked(array)) return CUDA_SUCCESS;
  TRY(capture_check_unsafe());
  TRY_TRIMMING(array->context->card, block_new(&array->context->arrays, USE_ARRAY, array->bytes, &array->block));
  return CUDA_SUCCESS;
}

static CUresult create(CUarray *made, const CUDA_ARRAY3D_DESCRIPTOR *description, enum shape shape, unsigned levels) {
  REQUIRE(made);
  LOCK();
  CUarray array;
  TRY(array_new(description, shape, levels, &array));
  CUresult result = allocate_backing(array);
  if (!result) return ANSWER(made, array);
  slab_delete(&arrays, array);
  return result;
}

CUDA(3020, cuArrayCreate_v2, CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
  ENTER();
  REQUIRE(flat);
  CUDA_ARRAY3D_DESCRIPTOR description = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
  return create(array, &description, PLAIN, 1);
}

FORWARD(3020, cuArray3DCreate_v2, create(array, description, PLAIN, 1), CUarray *array,
        const CUDA_ARRAY3D_DESCRIPTOR *description)
FORWARD(5000, cuMipmappedArrayCreate, create((CUarray *)mipmap, description, MIPMAP, levels), CUmipmappedArray *mipmap,
        const CUDA_ARRAY3D_DESCRIPTOR *description, unsigned levels)

CUDA(10000, cuExternalMemoryGetMappedMipmappedArray, CUmipmappedArray *mipmap, CUexternalMemory external,
     const CUDA_EXTERNAL_MEMORY_MIPMAPPED_ARRAY_DESC *description) {
  ENTER();
  REQUIRE(mipmap && description);
  LOCK();
  CUarray array;
  TRY(array_new(&description->arrayDesc, MIPMAP, description->numLevels, &array));
  CUresult result = external_retain(external, description->offset, 1);
  array->external = external;
  if (!result) return ANSWER(mipmap, (CUmipmappedArray)array);
  slab_delete(&arrays, array);
  return result;
}

static void unbind(struct binding **link) {
  struct binding *binding = *link;
  *link = binding->next;
  physical_release(binding->physical);
  free(binding);
}

static void array_delete(CUarray array) {
  if (array->block) block_delete(array->block);
  if (array->external) external_release(array->external);
  while (array->bindings) unbind(&array->bindings);
  for (unsigned level = 0; array->levels && level < array->level_count; level++)
    if (array->levels[level]) slab_delete(&arrays, array->levels[level]);
  free(array->levels);
  slab_delete(&arrays, array);
}

static CUresult check(CUarray array, enum shape shape) {
  return slab_holds(&arrays, array) && array->shape == shape ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

static CUresult destroy(CUarray array, enum shape shape) {
  LOCK();
  TRY(check(array, shape));
  if (array->block) TRY(capture_check_unsafe());
  array_delete(array);
  return CUDA_SUCCESS;
}

FORWARD(2000, cuArrayDestroy, destroy(array, PLAIN), CUarray array)
FORWARD(5000, cuMipmappedArrayDestroy, destroy((CUarray)mipmap, MIPMAP), CUmipmappedArray mipmap)

void arrays_close(CUcontext context) {
  EACH(struct CUarray_st, array, arrays) if (array->context == context && array->shape != LEVEL) array_delete(array);
  heap_close(&context->arrays);
}

CUDA(5000, cuMipmappedArrayGetLevel, CUarray *made, CUmipmappedArray mipmap, unsigned level) {
  ENTER();
  LOCK();
  CUarray array = (CUarray)mipmap;
  TRY(check(array, MIPMAP));
  REQUIRE(level < array->level_count);
  if (!array->levels) array->levels = resize(NULL, MAX_LEVELS, sizeof *array->levels);
  CUDA_ARRAY3D_DESCRIPTOR part = level_of(array->description, level);
  if (!array->levels[level]) TRY(array_new(&part, LEVEL, 1, &array->levels[level]));
  return ANSWER(made, array->levels[level]);
}

CUDA(3020, cuArray3DGetDescriptor_v2, CUDA_ARRAY3D_DESCRIPTOR *description, CUarray array) {
  ENTER();
  LOCK();
  if (check(array, LEVEL)) TRY(check(array, PLAIN));
  return ANSWER(description, array->description);
}

static CUresult requirements_of(CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray array, enum shape shape) {
  LOCK();
  TRY(check(array, shape));
  REQUIRE(needs && array->description.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING);
  *needs = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = array->bytes, .alignment = MAPPING_ALIGNMENT};
  return CUDA_SUCCESS;
}

FORWARD(11060, cuArrayGetMemoryRequirements, requirements_of(needs, array, PLAIN),
        CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUarray array, CUdevice device)
FORWARD(11060, cuMipmappedArrayGetMemoryRequirements, requirements_of(needs, (CUarray)mipmap, MIPMAP),
        CUDA_ARRAY_MEMORY_REQUIREMENTS *needs, CUmipmappedArray mipmap, CUdevice device)

// A deferred array has one binding. A sparse one has one for each region, as it was given.
static CUresult rebind(const CUarrayMapInfo *change) {
  CUarray array = change->resource.array;
  if (!slab_holds(&arrays, array)) return CUDA_ERROR_INVALID_HANDLE;
  REQUIRE(is_unbacked(array));
  struct binding fresh = {0}, **link = &array->bindings;
  if (array->description.Flags & CUDA_ARRAY3D_SPARSE) memcpy(fresh.region, &change->subresource, sizeof fresh.region);
  if (change->memOperationType == CU_MEM_OPERATION_TYPE_MAP)
    TRY(physical_retain(change->memHandle.memHandle, &fresh.physical));
  while (*link && memcmp((*link)->region, fresh.region, sizeof fresh.region)) link = &(*link)->next;
  if (*link) unbind(link);
  fresh.next = *link;
  if (fresh.physical) *link = memcpy(resize(NULL, 1, sizeof fresh), &fresh, sizeof fresh);
  return CUDA_SUCCESS;
}

static CUresult map_arrays(const CUarrayMapInfo *changes, unsigned count, CUstream handle) {
  ON_STREAM();
  REQUIRE(changes);
  for (unsigned i = 0; i < count; i++) TRY(rebind(&changes[i]));
  return CUDA_SUCCESS;
}

WITH_PTSZ(11010, cuMemMapArrayAsync, map_arrays(changes, count, handle), CUarrayMapInfo *changes, unsigned count,
          CUstream handle)

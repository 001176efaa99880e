// Physical memory from cuMemCreate, the addresses that it is mapped at, and the descriptors that it is shared by.
#include "driver.h"

#include <stdlib.h>
#include <unistd.h>

struct physical {
  struct object object;
  CUmemAllocationProp properties;
  unsigned card, handles, references; // references count handles too
  uint64_t bytes;
  int export;   // its place among the machine's, or -1
  void *import; // keeps another process's memory alive
};

// A reservation has one of these for each of its pages.
struct mapping {
  struct physical *physical;
  bool first;
};

// An exported descriptor's file offset, which travels with it, says which export it is.
#define EXPORT_OFFSET (INT64_C(1) << 32)

static struct slab physicals = SLAB(struct physical, 1 << 21);
static struct heap reservations = {.card = HOST, .kind = UNCHARGED};

static CUresult physical_of(CUmemGenericAllocationHandle handle, struct physical **physical) {
  *physical = (struct physical *)(uintptr_t)handle;
  REQUIRE(slab_holds(&physicals, *physical) && (*physical)->handles);
  return CUDA_SUCCESS;
}

#define ON_PHYSICAL()                                                                                                  \
  LOCK();                                                                                                              \
  struct physical *physical;                                                                                           \
  TRY(physical_of(handle, &physical))

CUresult physical_retain(CUmemGenericAllocationHandle handle, struct physical **physical) {
  TRY(physical_of(handle, physical));
  (*physical)->references++;
  return CUDA_SUCCESS;
}

static void count_import(unsigned index, int change) {
  static unsigned counts[EXPORTS];
  shared64 *word = &machine->slots[slot_of(self)].imports[index / 64];
  uint64_t bit = UINT64_C(1) << index % 64;
  counts[index] += change;
  *word = counts[index] ? *word | bit : *word & ~bit;
}

void physical_release(struct physical *physical) {
  if (--physical->references) return;
  if (physical->import) {
    count_import(physical->export, -1);
    machine_drop_byte(physical->import);
  } else {
    if (physical->export >= 0) count_exported(physical->card, -physical->bytes);
    card_free(physical->card, VIRTUAL, physical->bytes);
    if (physical->export >= 0) machine->exports[physical->export].maker = 0;
  }
  if (physical->export >= 0) memory_sweep();
  slab_delete(&physicals, physical);
}

static CUresult add_handle(struct physical *physical, CUmemGenericAllocationHandle *handle) {
  physical->handles++;
  physical->references++;
  return ANSWER(handle, (uintptr_t)physical);
}

static struct physical *physical_new(const CUmemAllocationProp *properties, unsigned card, uint64_t bytes) {
  struct physical *physical = slab_new(&physicals);
  if (!physical) return NULL;
  physical->properties = *properties;
  physical->card = card;
  physical->bytes = bytes;
  physical->export = -1;
  return physical;
}

CUDA(10020, cuMemCreate, CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
     unsigned long long flags) {
  ENTER();
  unsigned card;
  REQUIRE(handle && properties && !flags && bytes && bytes % GRANULE == 0);
  REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
  TRY(card_at(&properties->location, &card));
  LOCK();
  TRY_TRIMMING(card, card_allocate(card, VIRTUAL, bytes));
  struct physical *physical = physical_new(properties, card, bytes);
  if (physical) return add_handle(physical, handle);
  card_free(card, VIRTUAL, bytes);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

CUDA(10020, cuMemRelease, CUmemGenericAllocationHandle handle) {
  ENTER();
  ON_PHYSICAL();
  physical->handles--;
  physical_release(physical);
  return CUDA_SUCCESS;
}

FORWARD(10020, cuMemGetAllocationGranularity, properties ? ANSWER(bytes, GRANULE) : CUDA_ERROR_INVALID_VALUE,
        size_t *bytes, const CUmemAllocationProp *properties, CUmemAllocationGranularity_flags option)

CUDA(10020, cuMemGetAllocationPropertiesFromHandle, CUmemAllocationProp *properties,
     CUmemGenericAllocationHandle handle) {
  ENTER();
  ON_PHYSICAL();
  return ANSWER(properties, physical->properties);
}

CUDA(10020, cuMemAddressReserve, CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
     unsigned long long flags) {
  ENTER();
  REQUIRE(address && bytes && bytes % GRANULE == 0 && !flags && !(alignment & (alignment - 1)));
  LOCK();
  struct block *block;
  TRY(block_new(&reservations, USE_RESERVED, bytes, &block));
  block->owner = resize(NULL, bytes / GRANULE, sizeof(struct mapping));
  return ANSWER(address, block->address);
}

CUDA(10020, cuMemAddressFree, CUdeviceptr address, size_t bytes) {
  ENTER();
  LOCK();
  struct block *block = block_at(address);
  REQUIRE(block && block->use == USE_RESERVED && block->bytes == bytes && !block->count);
  free(block->owner);
  block_delete(block);
  return CUDA_SUCCESS;
}

struct span {
  struct block *reservation;
  struct mapping *first, *end;
};

static CUresult span_of(uint64_t address, uint64_t bytes, struct span *span) {
  struct block *block = span->reservation = block_around(address);
  REQUIRE(block && block->use == USE_RESERVED && address % GRANULE == 0 && bytes && bytes % GRANULE == 0);
  REQUIRE(bytes <= block->address + block->bytes - address);
  span->first = (struct mapping *)block->owner + (address - block->address) / GRANULE;
  span->end = span->first + bytes / GRANULE;
  return CUDA_SUCCESS;
}

CUDA(10020, cuMemMap, CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
     unsigned long long flags) {
  ENTER();
  ON_PHYSICAL();
  struct span span;
  TRY(span_of(address, bytes, &span));
  REQUIRE(!flags && !offset && bytes <= physical->bytes);
  for (struct mapping *page = span.first; page < span.end; page++) REQUIRE(!page->physical);
  for (struct mapping *page = span.first; page < span.end; page++)
    *page = (struct mapping){physical, page == span.first};
  physical->references++;
  span.reservation->count++;
  return CUDA_SUCCESS;
}

// A span of whole mappings, with no gap.
static CUresult mapped_span(uint64_t address, uint64_t bytes, struct span *span) {
  TRY(span_of(address, bytes, span));
  for (struct mapping *page = span->first; page < span->end; page++) REQUIRE(page->physical);
  bool at_end = address + bytes == span->reservation->address + span->reservation->bytes;
  REQUIRE(span->first->first && (at_end || !span->end->physical || span->end->first));
  return CUDA_SUCCESS;
}

CUDA(10020, cuMemUnmap, CUdeviceptr address, size_t bytes) {
  ENTER();
  LOCK();
  struct span span;
  TRY(mapped_span(address, bytes, &span));
  for (struct mapping *page = span.first; page < span.end; page++) {
    if (page->first) physical_release(page->physical);
    span.reservation->count -= page->first;
    *page = (struct mapping){0};
  }
  return CUDA_SUCCESS;
}

CUDA(10020, cuMemSetAccess, CUdeviceptr address, size_t bytes, const CUmemAccessDesc *access, size_t count) {
  ENTER();
  REQUIRE(access && count);
  LOCK();
  struct span span;
  return mapped_span(address, bytes, &span);
}

CUDA(11000, cuMemRetainAllocationHandle, CUmemGenericAllocationHandle *handle, void *address) {
  ENTER();
  LOCK();
  struct span span;
  TRY(span_of((uintptr_t)address / GRANULE * GRANULE, GRANULE, &span));
  REQUIRE(handle && span.first->physical);
  return add_handle(span.first->physical, handle);
}

static int first_export(struct physical *physical) {
  unsigned index;
  int fd = export_create(physical->card, self, &index);
  if (fd < 0) return -1;
  physical->export = index;
  count_exported(physical->card, physical->bytes);
  export_charge(index, physical->bytes);
  return fd;
}

CUDA(10020, cuMemExportToShareableHandle, void *shareable, CUmemGenericAllocationHandle handle,
     CUmemAllocationHandleType type, unsigned long long flags) {
  ENTER();
  ON_PHYSICAL();
  REQUIRE(shareable && !flags && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  REQUIRE(physical->properties.requestedHandleTypes & type);
  int fd = physical->export < 0 ? first_export(physical) : export_open(physical->export);
  if (fd < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  lseek(fd, EXPORT_OFFSET + physical->export, SEEK_SET);
  return ANSWER((int *)shareable, fd);
}

CUDA(10020, cuMemImportFromShareableHandle, CUmemGenericAllocationHandle *handle, void *shareable,
     CUmemAllocationHandleType type) {
  ENTER();
  REQUIRE(handle && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
  uint64_t index = lseek((int)(intptr_t)shareable, 0, SEEK_CUR) - EXPORT_OFFSET;
  REQUIRE(index < EXPORTS && machine->exports[index].serial % 2);
  unsigned card = machine->exports[index].card;
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .requestedHandleTypes = type};
  properties.location.type = card == HOST ? CU_MEM_LOCATION_TYPE_HOST_NUMA : CU_MEM_LOCATION_TYPE_DEVICE;
  properties.location.id = card == HOST ? 0 : device_of(card);
  if (properties.location.id < 0) return CUDA_ERROR_INVALID_DEVICE;
  LOCK();
  void *import = machine_hold_byte(LOCK_EXPORTS + index, false);
  struct physical *physical = import ? physical_new(&properties, card, machine->exports[index].bytes) : NULL;
  if (!physical) {
    machine_drop_byte(import);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  physical->export = index;
  physical->import = import;
  count_import(index, 1);
  return add_handle(physical, handle);
}

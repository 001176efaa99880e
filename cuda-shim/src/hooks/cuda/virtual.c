#include "hooks/cuda/virtual.h"
#include "hooks/cuda/allocate.h"

#include <stdlib.h>

struct physical {
  CUmemGenericAllocationHandle handle;
  struct card *card; // NULL if imported
  uint64_t bytes;
  unsigned handles, references;   // the latter counts handles and mappings
  struct exported_memory *export; // has the charge, once exported
};

// Host memory has mappings too, with no `physical`: an unmap is followed from one mapping to the next.
struct mapping {
  struct mapping *next;
  CUdeviceptr address;
  uint64_t bytes;
  struct physical *physical;
};

static struct physical *physical_of(struct cuda *cuda, CUmemGenericAllocationHandle handle) {
  const struct map_entry *entry = map_find(&cuda->handles, handle);
  return entry ? (struct physical *)entry->value : NULL;
}

struct physical *physical_refer(struct cuda *cuda, CUmemGenericAllocationHandle handle) {
  struct physical *physical = physical_of(cuda, handle);
  if (physical) physical->references++;
  return physical;
}

void physical_drop(struct cuda *cuda, struct physical *physical) {
  if (!physical) return;
  cuda_lock(cuda);
  bool last = !--physical->references;
  // The driver may have given the handle to newer memory already.
  if (last && physical_of(cuda, physical->handle) == physical) map_take(&cuda->handles, physical->handle);
  if (last && !physical->export) charge_correct(physical->card, KIND_VIRTUAL, -physical->bytes);
  cuda_unlock(cuda);
  if (last && physical->export) quota_drop_export(physical->export, physical->card);
  if (last) free(physical);
}

static bool add_physical(struct cuda *cuda, struct physical fresh) {
  struct physical *physical = malloc(sizeof *physical);
  if (!physical || !map_put(&cuda->handles, fresh.handle, (uintptr_t)physical)) return free(physical), false;
  *physical = fresh;
  physical->handles = physical->references = 1;
  return true;
}

struct creation {
  struct request request;
  CUmemGenericAllocationHandle *handle;
  const CUmemAllocationProp *properties;
  unsigned long long flags;
};

static CUresult call(struct request *request) {
  struct creation *creation = (struct creation *)request;
  return driver.cuMemCreate(creation->handle, request->bytes, creation->properties, creation->flags);
}

static bool record(struct request *request) {
  request->cost_bytes = request->worst_bytes;
  return add_physical(request->cuda, (struct physical){.handle = *((struct creation *)request)->handle,
                                                       .card = request->gpu->card,
                                                       .bytes = request->cost_bytes});
}

static void undo(struct request *request) { UNDO(cuMemRelease(*((struct creation *)request)->handle)); }

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
  static const struct allocator allocator = {NULL, call, record, undo};
  struct cuda *cuda = cuda_state();
  if (!cuda && cuda_is_refused()) return CUDA_ERROR_OUT_OF_MEMORY;
  struct gpu *gpu = cuda && handle && bytes && properties ? gpu_located(cuda, properties->location) : NULL;
  if (!gpu) return driver.cuMemCreate(handle, bytes, properties, flags);
  quota_use_card(gpu->card);
  struct creation creation = {.handle = handle, .properties = properties, .flags = flags};
  // The driver takes only multiples of its granularity.
  request_describe(&creation.request, cuda, gpu, KIND_VIRTUAL, bytes, whole_units(bytes));
  return allocate(&allocator, &creation.request);
}

// Tells others that this memory may be about to go. One call is taken to concern one card. An import refunds nothing
// here, but may leave NVML's figure, so a sample must not take that figure as exact meanwhile.
static void expect_refund(struct claim *claim, const struct physical *physical) {
  struct card *card = physical ? physical->card ?: quota_export_card(physical->export) : NULL;
  if (!card || (claim->card && claim->card != card)) return;
  uint64_t bytes = claim->card ? claim->pending_bytes + physical->bytes : physical->bytes;
  struct claim earlier = *claim;
  claim_open(claim, card, KIND_VIRTUAL, bytes, max64(bytes, UNIT_BYTES));
  if (earlier.card) claim_close(&earlier);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  struct cuda *cuda = cuda_state();
  if (!cuda) return driver.cuMemRelease(handle);
  struct claim claim = {0};
  cuda_lock(cuda);
  struct physical *physical = physical_of(cuda, handle);
  if (physical && !physical->handles) physical = NULL; // only mappings are left: a repeated release
  if (physical) physical->handles--;
  expect_refund(&claim, physical);
  cuda_unlock(cuda);

  CUresult result = driver.cuMemRelease(handle);
  if (!physical) return note_unknown_free(cuda, result);
  if (result == CUDA_SUCCESS) {
    physical_drop(cuda, physical);
  } else {
    cuda_lock(cuda);
    physical->handles++;
    cuda_unlock(cuda);
  }
  if (claim.card) quota_cancel(&claim);
  return result;
}

// Counts one more holder of a handle that the driver has given out again. With the lock held.
static bool retain(struct cuda *cuda, CUmemGenericAllocationHandle handle) {
  struct physical *physical = physical_refer(cuda, handle);
  if (physical) physical->handles++;
  return physical;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuMemRetainAllocationHandle(handle, address);
  if (!cuda || result != CUDA_SUCCESS) return result;
  cuda_lock(cuda);
  retain(cuda, *handle);
  cuda_unlock(cuda);
  return result;
}

static void drop_mappings(struct cuda *cuda, struct mapping *mapping) {
  for (struct mapping *next; mapping; mapping = next) {
    next = mapping->next;
    physical_drop(cuda, mapping->physical);
    free(mapping);
  }
}

// Puts mappings in the table. One that finds no room keeps its memory charged for good, which errs on the safe side.
static void keep_mappings(struct cuda *cuda, struct mapping *mapping) {
  struct mapping *stale = NULL;
  cuda_lock(cuda);
  for (struct mapping *next, *old; mapping; mapping = next) {
    next = mapping->next;
    if ((old = (struct mapping *)map_take(&cuda->mappings, mapping->address))) old->next = stale, stale = old;
    if (!map_put(&cuda->mappings, mapping->address, (uintptr_t)mapping)) free(mapping);
  }
  cuda_unlock(cuda);
  drop_mappings(cuda, stale);
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  struct cuda *cuda = cuda_state();
  if (!cuda) return driver.cuMemMap(address, bytes, offset, handle, flags);
  struct mapping *mapping = malloc(sizeof *mapping);
  if (!mapping) return CUDA_ERROR_OUT_OF_MEMORY;
  cuda_lock(cuda);
  *mapping = (struct mapping){NULL, address, bytes, physical_refer(cuda, handle)};
  cuda_unlock(cuda);
  CUresult result = driver.cuMemMap(address, bytes, offset, handle, flags);
  if (result == CUDA_SUCCESS)
    keep_mappings(cuda, mapping);
  else
    drop_mappings(cuda, mapping);
  return result;
}

// Takes out the mappings in a range. They lie end to end, unless the range has holes: then all are searched.
static struct mapping *take_mappings(struct cuda *cuda, CUdeviceptr start, uint64_t end) {
  struct mapping *taken = NULL, *mapping;
  for (; start < end && (mapping = (struct mapping *)map_take(&cuda->mappings, start)); start += mapping->bytes)
    mapping->next = taken, taken = mapping;
  for (uint32_t i = 0; start < end && i < cuda->mappings.capacity; i++) {
    struct map_entry *entry = &cuda->mappings.entries[i];
    if (!entry->key || entry->key < start || entry->key >= end) continue;
    mapping = (struct mapping *)entry->value;
    mapping->next = taken, taken = mapping;
    map_remove(&cuda->mappings, entry);
    i--;
  }
  return taken;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  struct cuda *cuda = cuda_state();
  if (!cuda) return driver.cuMemUnmap(address, bytes);
  struct claim claim = {0};
  cuda_lock(cuda);
  struct mapping *taken = take_mappings(cuda, address, plus(address, bytes));
  for (const struct mapping *mapping = taken; mapping; mapping = mapping->next)
    expect_refund(&claim, mapping->physical);
  cuda_unlock(cuda);
  CUresult result = driver.cuMemUnmap(address, bytes);
  (result == CUDA_SUCCESS ? drop_mappings : keep_mappings)(cuda, taken);
  if (claim.card) quota_cancel(&claim);
  return result;
}

CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuMemExportToShareableHandle(shareable, handle, type, flags);
  if (!cuda || result != CUDA_SUCCESS || type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) return result;
  cuda_lock(cuda);
  struct physical *physical = physical_refer(cuda, handle);
  cuda_unlock(cuda);
  if (physical) quota_export(&physical->export, physical->card, physical->bytes, *(int *)shareable);
  physical_drop(cuda, physical);
  return result;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
                                        CUmemAllocationHandleType type) {
  struct cuda *cuda = cuda_state();
  CUresult result = driver.cuMemImportFromShareableHandle(handle, shareable, type);
  if (!cuda || result != CUDA_SUCCESS) return result;
  struct exported_memory *export =
      type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR ? quota_import((intptr_t)shareable) : NULL;
  cuda_lock(cuda);
  const struct physical *known = physical_of(cuda, *handle);
  bool again = known && known->export == export && (export || known->handles);
  if (again) retain(cuda, *handle);
  if (!again) map_take(&cuda->handles, *handle); // of memory whose release is still in flight
  bool added = !again && export && add_physical(cuda, (struct physical){.handle = *handle, .export = export});
  cuda_unlock(cuda);
  if (export && !added) quota_drop_export(export, false);
  return result;
}

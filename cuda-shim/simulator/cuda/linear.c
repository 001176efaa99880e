// Plain, pitched and managed memory, and what can be asked of a pointer.
#include "driver.h"

static CUresult allocate(CUdeviceptr *address, uint64_t bytes, bool managed) {
  LOCK();
  IN_CONTEXT();
  REQUIRE(address && bytes);
  if (managed && bytes > memory_free(context->card)) machine->cards[context->card].managed_overasks++;
  TRY(capture_check_unsafe());
  struct block *block;
  TRY_TRIMMING(context->card, block_new(managed ? &context->managed : &context->linear, USE_LINEAR, bytes, &block));
  return ANSWER(address, block->address);
}

FORWARD(3020, cuMemAlloc_v2, allocate(address, bytes, false), CUdeviceptr *address, size_t bytes)

CUDA(6000, cuMemAllocManaged, CUdeviceptr *address, size_t bytes, unsigned flags) {
  ENTER();
  REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
  return allocate(address, bytes, true);
}

CUDA(3020, cuMemAllocPitch_v2, CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
  ENTER();
  REQUIRE(pitch && (element == 4 || element == 8 || element == 16));
  uint64_t row_bytes = align_up(min64(width, MAX_CARD_BYTES + 1), PEEK(machine->knobs.pitch_bytes)), bytes;
  if (__builtin_mul_overflow(row_bytes, height, &bytes)) bytes = UINT64_MAX;
  TRY(allocate(address, bytes, false));
  return ANSWER(pitch, row_bytes);
}

CUresult free_block(struct block *block) {
  REQUIRE(block && block->use != USE_RESERVED && block->use != USE_IPC);
  if (block->use == USE_GRAPH) return graph_block_free(block);
  if (block->use == USE_POOL) {
    pool_free(block);
    return CUDA_SUCCESS;
  }
  if (block->use == USE_EXTERNAL) external_release(block->owner);
  block_delete(block);
  return CUDA_SUCCESS;
}

// Like the real one, it waits for the context's work, and needs no current context to find a block.
CUDA(3020, cuMemFree_v2, CUdeviceptr address) {
  ENTER();
  if (!address) return CUDA_SUCCESS;
  LOCK();
  TRY(capture_check_unsafe());
  struct block *block = block_at(address);
  if (block && block->use == USE_LINEAR && block->heap->context->ends_ns) {
    context_wait(block->heap->context);
    block = block_at(address);
  }
  return free_block(block);
}

void linear_close(CUcontext context) {
  struct heap *heaps[] = {&context->linear, &context->managed, &context->mapped};
  for (unsigned i = 0; i < LENGTH(heaps); i++) {
    for (struct block *block = NULL; (block = block_next(heaps[i], block));)
      if (free_block(block)) block_delete(block);
    heap_close(heaps[i]);
  }
}

CUDA(3020, cuMemGetAddressRange_v2, CUdeviceptr *base, size_t *bytes, CUdeviceptr address) {
  ENTER();
  LOCK();
  const struct block *block = block_around(address);
  if (!block) return CUDA_ERROR_NOT_FOUND;
  if (base) *base = block->address;
  if (bytes) *bytes = block->bytes;
  return CUDA_SUCCESS;
}

CUDA(4000, cuPointerGetAttribute, void *value, CUpointer_attribute attribute, CUdeviceptr address) {
  ENTER();
  LOCK();
  const struct block *block = block_around(address);
  REQUIRE(block);
  const struct block *range = block->page ? block->page : block;
  switch (attribute) {
  case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    REQUIRE(machine->knobs.mapping_size);
    return ANSWER((size_t *)value, align_up(range->bytes, layout.page_bytes));
  case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    REQUIRE(machine->knobs.mapping_size);
    return ANSWER((CUdeviceptr *)value, range->address);
  case CU_POINTER_ATTRIBUTE_CONTEXT: return ANSWER((CUcontext *)value, block->heap->context);
  case CU_POINTER_ATTRIBUTE_IS_MANAGED: return ANSWER((unsigned *)value, block->heap->kind == MANAGED);
  case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return ANSWER((int *)value, device_of(block->heap->card));
  case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return ANSWER((CUdeviceptr *)value, block->address);
  case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return ANSWER((size_t *)value, block->bytes);
  case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: return ANSWER((void **)value, block->use == USE_POOL ? block->owner : NULL);
  default: return CUDA_ERROR_INVALID_VALUE;
  }
}

// Memory has no contents here, so this only checks the range, and touches it.
CUDA(3020, cuMemsetD8_v2, CUdeviceptr address, unsigned char value, size_t bytes) {
  ENTER();
  LOCK();
  IN_CONTEXT();
  struct block *block = block_around(address);
  REQUIRE(block && bytes <= block->address + block->bytes - address);
  if (bytes && block->heap->on_touch) block_touch(block, address + bytes);
  return CUDA_SUCCESS;
}

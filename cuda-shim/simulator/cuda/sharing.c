// Mappings of memory that another process or API owns. They take none of their own.
#include "driver.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

struct ipc_handle {
  uint64_t address, bytes;
  process_id maker;
};

CUDA(4010, cuIpcGetMemHandle, CUipcMemHandle *handle, CUdeviceptr address) {
  ENTER();
  LOCK();
  const struct block *block = block_around(address);
  REQUIRE(handle && block && block->heap->kind == LINEAR);
  struct ipc_handle made = {block->address, block->bytes, self};
  memcpy(memset(handle, 0, sizeof *handle), &made, offsetof(struct ipc_handle, maker) + sizeof made.maker);
  return CUDA_SUCCESS;
}

static CUresult open_ipc(CUdeviceptr *address, const CUipcMemHandle *handle) {
  struct ipc_handle given;
  memcpy(&given, handle, sizeof given);
  LOCK();
  IN_CONTEXT();
  REQUIRE(address && given.bytes && is_alive(given.maker));
  if (given.maker == self) return CUDA_ERROR_INVALID_CONTEXT;
  struct block *block;
  TRY(block_new(&context->mapped, USE_IPC, given.bytes, &block));
  return ANSWER(address, block->address);
}

FORWARD(4010, cuIpcOpenMemHandle, open_ipc(address, &handle), CUdeviceptr *address, CUipcMemHandle handle,
        unsigned flags)
FORWARD(11000, cuIpcOpenMemHandle_v2, open_ipc(address, &handle), CUdeviceptr *address, CUipcMemHandle handle,
        unsigned flags)

CUDA(4010, cuIpcCloseMemHandle, CUdeviceptr address) {
  ENTER();
  LOCK();
  struct block *block = block_at(address);
  REQUIRE(block && block->use == USE_IPC);
  block_delete(block);
  return CUDA_SUCCESS;
}

struct CUextMemory_st {
  struct object object;
  int fd; // ours, until the handle and everything mapped from it have gone
  unsigned references;
  bool destroyed;
  uint64_t bytes;
};

static struct slab externals = SLAB(struct CUextMemory_st, 65536);

CUDA(10000, cuImportExternalMemory, CUexternalMemory *made, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *description) {
  ENTER();
  LOCK();
  IN_CONTEXT();
  REQUIRE(made && description && description->size && description->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD);
  if (fcntl(description->handle.fd, F_GETFD) < 0) return CUDA_ERROR_OPERATING_SYSTEM;
  CUexternalMemory external = slab_new(&externals);
  if (!external) return CUDA_ERROR_OUT_OF_MEMORY;
  external->fd = description->handle.fd;
  external->references = 1;
  external->bytes = description->size;
  return ANSWER(made, external);
}

static CUresult check(CUexternalMemory external) {
  return slab_holds(&externals, external) && !external->destroyed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult external_retain(CUexternalMemory external, uint64_t offset, uint64_t bytes) {
  TRY(check(external));
  REQUIRE(bytes && offset <= external->bytes && bytes <= external->bytes - offset);
  external->references++;
  return CUDA_SUCCESS;
}

void external_release(CUexternalMemory external) {
  if (--external->references) return;
  close(external->fd);
  slab_delete(&externals, external);
}

CUDA(10000, cuExternalMemoryGetMappedBuffer, CUdeviceptr *address, CUexternalMemory external,
     const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *description) {
  ENTER();
  LOCK();
  IN_CONTEXT();
  REQUIRE(address && description);
  TRY(external_retain(external, description->offset, description->size));
  struct block *block;
  if (block_new(&context->mapped, USE_EXTERNAL, description->size, &block)) {
    external_release(external);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  block->owner = external;
  return ANSWER(address, block->address);
}

CUDA(10000, cuDestroyExternalMemory, CUexternalMemory external) {
  ENTER();
  LOCK();
  TRY(check(external));
  external->destroyed = true;
  external_release(external);
  return CUDA_SUCCESS;
}

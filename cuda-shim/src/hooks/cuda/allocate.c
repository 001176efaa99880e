#include "hooks/cuda/allocate.h"

COLD CUresult allocation_failed(const struct allocator *allocator, struct request *request, CUresult result) {
  for (uint64_t since = 0; result == CUDA_ERROR_OUT_OF_MEMORY && quota_await_card(&request->claim, &since);)
    result = allocator->call(request);
  if (result == CUDA_SUCCESS) return result;
  quota_cancel(&request->claim);
  if (result == CUDA_ERROR_OUT_OF_MEMORY) quota_ran_out(request->gpu->card, request->bytes ?: request->worst_bytes);
  return result;
}

COLD void allocation_undo(const struct allocator *allocator, struct request *request) {
  allocator->undo(request);
  cuda_lock(request->cuda);
  claim_close(&request->claim);
  cuda_unlock(request->cuda);
}

static uint64_t least(const struct allocator *allocator, struct request *request) {
  cuda_lock(request->cuda);
  uint64_t bytes = allocator->least ? min64(allocator->least(request), request->worst_bytes) : request->worst_bytes;
  cuda_unlock(request->cuda);
  return bytes;
}

static bool claim_room(struct request *request, uint64_t bytes) {
  return quota_make_room(&request->claim, request->gpu->card, request->kind, bytes, max64(bytes, request->worst_bytes));
}

// Claims the least that it could cost. Making room trims pools, which may raise that.
static bool claim_least(const struct allocator *allocator, struct request *request) {
  for (uint64_t bytes = least(allocator, request), now;; bytes = now) {
    bool claimed = claim_room(request, bytes);
    now = least(allocator, request);
    if (claimed ? now <= bytes : now >= bytes) return claimed;
    if (claimed) quota_cancel(&request->claim);
  }
}

// The slow path, when the worst case does not fit. If the best case does, the call is made on trial, and undone if it
// took too much; room is then made for what it took, and it is made again. If there is no such room, one more trial
// follows: another thread may have been the one that grew the page or pool, and has paid for that by now.
COLD CUresult allocate_when_tight(const struct allocator *allocator, struct request *request, bool undone) {
  CUresult result;
  struct card *card = request->gpu->card;
  if (!undone && (undone = claim_least(allocator, request)) && attempt(allocator, request, &result)) return result;
  if (undone) {
    bool claimed = claim_room(request, request->cost_bytes ? request->cost_bytes : request->worst_bytes);
    if ((claimed || claim_least(allocator, request)) && attempt(allocator, request, &result)) return result;
  }
  quota_refuse(card, request->kind, request->bytes, 0);
  return CUDA_ERROR_OUT_OF_MEMORY;
}

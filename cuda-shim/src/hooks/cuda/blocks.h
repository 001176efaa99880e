// Records of live allocations, and of the pages that they share. The process's lock must be held.
#pragma once

#include "hooks/cuda/allocate.h"

// One word: the size, the owner (a context, or a pool), the device and the kind. Never zero.
typedef uint64_t block;

static inline block block_of(const struct request *request, uint64_t bytes, unsigned owner, bool pooled) {
  return bytes << 20 | owner << 8 | request->gpu->ordinal << 4 | pooled << 3 | request->kind;
}
static inline uint64_t block_bytes(block b) { return b >> 20; }
static inline unsigned block_owner(block b) { return b >> 8 & 0xfff; }
static inline struct gpu *block_gpu(struct cuda *cuda, block b) { return &cuda->gpus[b >> 4 & 15]; }
static inline bool block_is_pooled(block b) { return b & 8; }
static inline enum kind block_kind(block b) { return b & 7; }

// An array that is mapped later has a size of zero. Where a pool's block says so, its record says if it is deferred.
static inline bool array_is_deferred(block b) { return block_is_pooled(b); }

_Static_assert(KINDS <= 8 && LEDGER_DEVICES <= 16 && CONTEXTS_MAX <= 4096 && POOLS_MAX <= 4096, "a block's fields");

// A page that a block covers only in part has a count of references, in the blocks' own map. Its key is odd, and has
// the device and kind in it: the driver may give the address to another device before we hear of the free.
static inline bool is_page_key(uint64_t key) { return key & 1; }

// Changes the page's count by one. Says whether this takes or frees the page.
static INLINE bool page_refer(struct map *blocks, uint64_t page, block b, bool adding) {
  struct map_entry *entry = map_entry(blocks, page | (b & 0xff) << 1 | 1);
  if (adding) return !entry->value++;
  if (--entry->value) return false;
  map_remove(blocks, entry);
  return true;
}

// The same for all of a block's pages; gives the bytes. To add, there must be room for two entries.
static INLINE uint64_t pages_refer(struct cuda *cuda, CUdeviceptr address, block b, bool adding) {
  struct gpu *gpu = block_gpu(cuda, b);
  gpu->asked_bytes[block_kind(b)] += adding ? block_bytes(b) : -block_bytes(b);
  uint64_t page = page_of(gpu);
  if (LIKELY(!((address | block_bytes(b)) & (page - 1)))) return block_bytes(b);
  uint64_t end = address + block_bytes(b), first = address & -page, last = end & -page, bytes = last - first;
  if (address != first && first != last && !page_refer(&cuda->blocks, first, b, adding)) bytes -= page;
  if (end != last && page_refer(&cuda->blocks, last, b, adding)) bytes += page;
  return bytes;
}

static INLINE void pool_count_live(struct pool *pool, int64_t bytes) {
  pool->live_bytes += bytes;
  charge_pooled(pool->gpu->card, pool->kind, bytes);
}

// Refunds a block whose memory has gone, and whose record has been taken out. Gives the bytes refunded.
static inline uint64_t block_release(struct cuda *cuda, CUdeviceptr address, block b) {
  if (block_is_pooled(b)) return pool_count_live(&cuda->pools[block_owner(b)], -block_bytes(b)), 0;
  uint64_t bytes = pages_refer(cuda, address, b, false);
  charge_correct(block_gpu(cuda, b)->card, block_kind(b), -bytes);
  return bytes;
}

// False if the host is out of memory. Leaves room for the block's pages.
static inline bool block_record(struct cuda *cuda, CUdeviceptr address, block b) {
  if (UNLIKELY(!map_make_room(&cuda->blocks, 3))) return false;
  struct map_entry *entry = map_entry(&cuda->blocks, address);
  block stale = entry->value; // its context was destroyed a moment ago, or it was freed behind our back
  entry->value = b;
  if (UNLIKELY(stale)) block_release(cuda, address, stale);
  return true;
}

// Refunds the linear memory, or the arrays, that went with a context.
void blocks_forget(struct cuda *cuda, unsigned context);
void arrays_forget(struct cuda *cuda, unsigned context);

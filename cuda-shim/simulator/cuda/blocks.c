// Device addresses. A large block is a range of whole pages, aligned to the power of two that holds it. Small blocks
// are cut from a heap's open page, and a freed one waits there for a request of its size until its page is empty.
#include "driver.h"

#include <stdlib.h>

enum { ORDERS = 47 };
#define FRESH_ADDRESSES_END (UINT64_C(1) << 47) // past this, even a driver that avoids it reuses addresses
static struct slab blocks = SLAB(struct block, 5 << 20);
static struct block *spare_ranges[ORDERS];
static uint64_t next_address = UINT64_C(0x200000000000);

// Blocks in use by address, and pages by their address plus one.
static struct block **table;
static unsigned table_order;
static size_t table_count;

static void link_at(struct block **head, struct block *block) {
  block->link = head;
  if ((block->next = *head)) block->next->link = &block->next;
  *head = block;
}

static void unlink_block(struct block *block) {
  if ((*block->link = block->next)) block->next->link = block->link;
}

static uint64_t key_of(const struct block *block) { return block->address + (block->use == USE_PAGE); }
static struct block **bucket_of(uint64_t key) { return &table[key * 0x9e3779b97f4a7c15 >> (64 - table_order)]; }

static void list_block(struct block *block, enum use use) {
  if (++table_count > (size_t)1 << table_order || !table) {
    free(table);
    table_order = table_order ? table_order + 2 : 8;
    table = resize(NULL, (size_t)1 << table_order, sizeof *table);
    EACH(struct block, other, blocks) if (other->use != USE_SPARE) link_at(bucket_of(key_of(other)), other);
  }
  block->use = use;
  link_at(bucket_of(key_of(block)), block);
}

static void unlist_block(struct block *block) {
  unlink_block(block);
  block->use = USE_SPARE;
  table_count--;
}

static struct block *find(uint64_t key) {
  struct block *block = table ? *bucket_of(key) : NULL;
  while (block && key_of(block) != key) block = block->next;
  return block;
}

static unsigned order_of(uint64_t bytes) { return 64 - __builtin_clzll(max64(bytes, layout.page_bytes) - 1); }

static void give_fresh_address(struct block *block, unsigned order) {
  block->address = align_up(next_address, UINT64_C(1) << order);
  next_address = block->address + (UINT64_C(1) << order);
}

static CUresult range_new(struct heap *heap, enum use use, uint64_t bytes, struct block **made) {
  if (bytes > MAX_CARD_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;
  unsigned order = order_of(bytes);
  if (!spare_ranges[order]) {
    struct block *fresh = slab_new(&blocks);
    if (!fresh) return CUDA_ERROR_OUT_OF_MEMORY;
    give_fresh_address(fresh, order);
    link_at(&spare_ranges[order], fresh);
  }
  uint64_t resident_bytes = heap->on_touch ? 0 : align_up(bytes, layout.page_bytes);
  TRY(card_allocate(heap->card, heap->kind, resident_bytes));
  struct block *block = *made = spare_ranges[order];
  unlink_block(block);
  block->bytes = bytes;
  block->resident_bytes = resident_bytes;
  block->heap = heap;
  list_block(block, use);
  return CUDA_SUCCESS;
}

static void range_delete(struct block *block) {
  unlist_block(block);
  unsigned order = order_of(block->bytes);
  if (!layout.address_reuse && next_address < FRESH_ADDRESSES_END) give_fresh_address(block, order);
  link_at(&spare_ranges[order], block);
  card_free(block->heap->card, block->heap->kind, block->resident_bytes);
}

static struct block **spares_of(struct heap *heap, uint64_t bytes) {
  return &heap->spares[(bytes - 1) >> __builtin_ctzll(layout.grain_bytes)];
}

static CUresult cut_spare(struct heap *heap, uint64_t bytes) {
  struct block *block = slab_new(&blocks);
  if (!block) return CUDA_ERROR_OUT_OF_MEMORY;
  if (!heap->open_page || heap->open_bytes + bytes > layout.page_bytes) {
    CUresult result = range_new(heap, USE_PAGE, layout.page_bytes, &heap->open_page);
    if (result) {
      slab_delete(&blocks, block);
      return result;
    }
    heap->open_bytes = 0;
  }
  block->page = heap->open_page;
  block->address = block->page->address + heap->open_bytes;
  block->heap = heap;
  block->next_on_page = block->page->next_on_page;
  block->page->next_on_page = block;
  heap->open_bytes += align_up(bytes, layout.grain_bytes);
  link_at(spares_of(heap, bytes), block);
  return CUDA_SUCCESS;
}

CUresult block_new(struct heap *heap, enum use use, uint64_t bytes, struct block **made) {
  if (bytes > layout.small_bytes) return range_new(heap, use, bytes, made);
  if (!heap->spares) heap->spares = resize(NULL, layout.small_bytes / layout.grain_bytes + 1, sizeof *heap->spares);
  if (!*spares_of(heap, bytes)) TRY(cut_spare(heap, bytes));
  struct block *block = *made = *spares_of(heap, bytes);
  unlink_block(block);
  block->bytes = bytes;
  block->page->count++;
  list_block(block, use);
  return CUDA_SUCCESS;
}

static void page_delete(struct block *page) {
  for (struct block *block = page->next_on_page; block; block = block->next_on_page) {
    unlink_block(block);
    slab_delete(&blocks, block);
  }
  page->next_on_page = NULL;
  if (page->heap->open_page == page) page->heap->open_page = NULL;
  range_delete(page);
}

void block_delete(struct block *block) {
  block->owner = NULL;
  if (!block->page) {
    range_delete(block);
    return;
  }
  unlist_block(block);
  link_at(layout.address_reuse ? spares_of(block->heap, block->bytes) : &block->heap->retired, block);
  if (--block->page->count == 0) page_delete(block->page);
}

// Pages come to the card from the range's start up to the last that was touched. If they don't fit, they stay on the
// host.
void block_touch(struct block *block, uint64_t end_address) {
  struct block *range = block->page ? block->page : block;
  uint64_t bytes = align_up(end_address - range->address, layout.page_bytes);
  if (bytes > range->resident_bytes &&
      !card_allocate(range->heap->card, range->heap->kind, bytes - range->resident_bytes))
    range->resident_bytes = bytes;
}

struct block *block_at(uint64_t address) {
  struct block *block = address % 2 ? NULL : find(address);
  return block && block->use != USE_ARRAY ? block : NULL;
}

static bool covers(const struct block *block, uint64_t address) {
  return block && block->use != USE_SPARE && block->use != USE_ARRAY && address - block->address < block->bytes;
}

struct block *block_around(uint64_t address) {
  struct block *block = block_at(address), *page = find((address & -layout.page_bytes) + 1);
  if (block) return block;
  for (block = page ? page->next_on_page : NULL; block; block = block->next_on_page)
    if (covers(block, address)) return block;
  for (unsigned order = order_of(1); order < ORDERS; order++)
    if (covers(block = find(address >> order << order), address)) return block;
  return NULL;
}

struct block *block_next(const struct heap *heap, struct block *block) {
  do block = slab_next(&blocks, block);
  while (block && (block->heap != heap || block->use == USE_SPARE || block->use == USE_PAGE));
  return block;
}

void heap_close(struct heap *heap) {
  free(heap->spares);
  heap->spares = NULL;
}

// The memory behind graphs' allocation nodes. A node has its address from the start. All of a process's graphs on a
// card share one reserve, which grows at an upload or a launch.
#include "graphs.h"

static struct reserve {
  struct heap addresses;
  uint64_t live_bytes; // allocated by a launch and not yet freed
  uint64_t figures[4]; // by attribute
} reserves[CARDS];

// A graph block has an owner while it is allocated.
static struct reserve *reserve_of(const struct block *block) { return &reserves[block->heap->card]; }
static uint64_t cost_of(const struct block *block) { return align_up(block->bytes, layout.page_bytes); }

CUresult graph_block_new(unsigned card, uint64_t bytes, struct block **block) {
  reserves[card].addresses.card = card;
  reserves[card].addresses.kind = UNCHARGED;
  TRY(block_new(&reserves[card].addresses, USE_GRAPH, bytes, block));
  (*block)->count = 1;
  return CUDA_SUCCESS;
}

void graph_block_release(struct block *block) {
  if (block && --block->count == 0) block_delete(block);
}

CUresult graph_block_free(struct block *block) {
  REQUIRE(block->owner);
  block->owner = NULL;
  reserve_of(block)->live_bytes -= cost_of(block);
  graph_block_release(block);
  return CUDA_SUCCESS;
}

static void graph_block_allocate(struct block *block) {
  block->owner = reserve_of(block);
  block->count++;
  reserve_of(block)->live_bytes += cost_of(block);
}

static void set_figure(struct reserve *reserve, CUgraphMem_attribute current, uint64_t bytes) {
  reserve->figures[current] = bytes;
  reserve->figures[current + 1] = max64(reserve->figures[current + 1], bytes);
}

static CUresult grow_reserve(unsigned card, uint64_t bytes) {
  struct reserve *reserve = &reserves[card];
  uint64_t needed = round_up(bytes, layout.graph_step_bytes),
           reserved = reserve->figures[CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT];
  if (needed > reserved) TRY(card_allocate(card, GRAPH, needed - reserved));
  set_figure(reserve, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, max64(needed, reserved));
  set_figure(reserve, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, needed);
  return CUDA_SUCCESS;
}

CUresult graph_memory_prepare(const struct step *steps, size_t count, bool launching, bool auto_free) {
  int64_t change[CARDS] = {0}, peak[CARDS] = {0};
  for (const struct step *step = steps; step < steps + count; step++) {
    if (!step->block) continue;
    bool allocates = step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC;
    if (allocates && step->block->owner) { // still there from the last launch
      REQUIRE(auto_free || !launching);
      continue;
    }
    unsigned card = step->block->heap->card;
    change[card] += allocates ? cost_of(step->block) : -cost_of(step->block);
    if (change[card] > peak[card]) peak[card] = change[card];
  }
  for (unsigned card = 0; card < CARDS; card++)
    if (peak[card]) TRY_TRIMMING(card, grow_reserve(card, reserves[card].live_bytes + peak[card]));
  for (const struct step *step = steps; launching && step < steps + count; step++) {
    if (step->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC && !step->block->owner) graph_block_allocate(step->block);
    if (step->type == CU_GRAPH_NODE_TYPE_MEM_FREE) graph_block_free(step->block);
  }
  return CUDA_SUCCESS;
}

void graph_memory_trim(unsigned card) {
  if (card == HOST) return;
  struct reserve *reserve = &reserves[card];
  uint64_t kept = round_up(reserve->live_bytes, layout.graph_step_bytes);
  card_free(card, GRAPH, reserve->figures[CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] - kept);
  set_figure(reserve, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, kept);
  set_figure(reserve, CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT, kept);
}

#define ON_RESERVE()                                                                                                   \
  unsigned card;                                                                                                       \
  TRY(card_of(device, &card));                                                                                         \
  LOCK();                                                                                                              \
  TRY(capture_check_unsafe())

CUDA(11040, cuDeviceGraphMemTrim, CUdevice device) {
  ENTER();
  ON_RESERVE();
  graph_memory_trim(card);
  return CUDA_SUCCESS;
}

CUDA(11040, cuDeviceGetGraphMemAttribute, CUdevice device, CUgraphMem_attribute attribute, void *value) {
  ENTER();
  ON_RESERVE();
  REQUIRE(attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
  return ANSWER((uint64_t *)value, reserves[card].figures[attribute]);
}

CUDA(11040, cuDeviceSetGraphMemAttribute, CUdevice device, CUgraphMem_attribute attribute, void *value) {
  ENTER();
  ON_RESERVE();
  REQUIRE(attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
  REQUIRE(value && !*(uint64_t *)value);
  reserves[card].figures[attribute] = reserves[card].figures[attribute - 1];
  return CUDA_SUCCESS;
}

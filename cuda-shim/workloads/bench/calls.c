// The calls that are timed. Each loop checks every result, so a shim can't look fast by failing.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "workloads/bench/bench.h"

enum { MAX_CARDS = 16, CUDA_12 = 12000 };

#define REPEAT(name) static void name(__attribute__((unused)) struct worker *worker, uint64_t count)

static const struct allocator *allocator;
static CUdeviceptr *live;
static uint64_t live_count;

void allocate_live_blocks(uint64_t count, CUdeviceptr *pointers) {
  size_t bytes = option("live-bytes", 4 * KiB);
  CUdeviceptr pointer;
  for (uint64_t i = 0; i < count; i++) MUST(cu.cuMemAlloc_v2(pointers ? &pointers[i] : &pointer, bytes));
}

static void prepare_allocator(void) {
  allocator = allocator_option();
  live_count = option("live", 0);
  live = calloc(live_count + 1, sizeof *live);
  if (!live) quit(1, "out of host memory");
  allocate_live_blocks(live_count, live);
}

REPEAT(allocate) {
  while (count--) {
    must(allocator->allocate(&worker->block, worker->stream), "an allocation");
    must(allocator->free(&worker->block, worker->stream), "a free");
  }
}

static void prepare_replace(void) {
  if (!option("live", 0) || option("threads", 1) > 1) quit(2, "replace needs live blocks and one thread");
  prepare_allocator();
}

// Frees a live block, drawn at random, and allocates another.
REPEAT(replace) {
  while (count--) {
    worker->turn = worker->turn * 6364136223846793005 + 1442695040888963407;
    CUdeviceptr *pointer = &live[(worker->turn >> 32) * live_count >> 32];
    MUST(cu.cuMemFree_v2(*pointer));
    MUST(cu.cuMemAlloc_v2(pointer, worker->block.bytes));
  }
}

static CUcontext contexts[MAX_CARDS];
static int cards;

static void prepare_cards(void) {
  MUST(cu.cuDeviceGetCount(&cards));
  if (cards > MAX_CARDS) cards = MAX_CARDS;
  for (int card = cards; card--;) contexts[card] = driver_enter(card);
  prepare_allocator();
}

REPEAT(allocate_on_each_card) {
  while (count--) {
    MUST(cu.cuCtxSetCurrent(contexts[worker->turn++ % (unsigned)cards]));
    allocate(worker, 1);
  }
}

static void fill_limit(void) {
  CUdeviceptr pointer;
  while (!cu.cuMemAlloc_v2(&pointer, option("bytes", 4 * KiB))) continue;
}

REPEAT(refuse) {
  while (count--)
    if (!cu.cuMemAlloc_v2(&worker->block.pointer, worker->block.bytes))
      quit(1, "a refused allocation was then granted");
}

REPEAT(memory_info) {
  size_t free_bytes, total_bytes;
  while (count--) MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
}

REPEAT(total_memory) {
  size_t bytes;
  while (count--) MUST(cu.cuDeviceTotalMem_v2(&bytes, 0));
}

static nvmlDevice_t nvml_card;

static void prepare_nvml(void) {
  CUuuid uuid;
  MUST(cu.cuDeviceGetUuid_v2(&uuid, 0));
  nvml_open(BY_DLSYM);
  nvml_card = nvml_device(&uuid);
}

REPEAT(nvml_memory_info) {
  nvmlMemory_t memory;
  while (count--) MUST(cu.nvmlDeviceGetMemoryInfo(nvml_card, &memory));
}

// Half are names that a quota must hook.
static const char *const NAMES[] = {"cuMemAlloc",   "cuCtxGetCurrent", "cuLaunchKernel",  "cuEventRecord",
                                    "cuMemGetInfo", "cuStreamCreate",  "cuMemAllocAsync", "cuModuleGetFunction"};

REPEAT(proc_address) {
  void *function;
  CUdriverProcAddressQueryResult found;
  while (count--) MUST(cu.cuGetProcAddress_v2(NAMES[worker->turn++ % COUNT(NAMES)], &function, CUDA_12, 0, &found));
}

REPEAT(driver_symbol) {
  while (count--) MUST(!dlsym(cuda_library, "cuMemAlloc_v2"));
}

REPEAT(other_symbol) {
  while (count--) MUST(!dlsym(RTLD_DEFAULT, "malloc"));
}

static struct kernel nothing;
static enum launch_call launch_call;
static bool per_thread, on_default_stream;
static CUgraphExec graph;

static CUresult record_nothing(CUstream stream) { return kernel_launch(&nothing, LAUNCH_PLAIN, false, stream); }

static void prepare_launch(void) {
  for (uint64_t card = option("cards", 1); card--;) driver_enter((int)card);
  nothing = kernel_named("nothing", 1, 0);
  launch_call = launch_call_option();
  per_thread = option("per-thread", 0);
  on_default_stream = option("default-stream", 0);
  if (launch_call == LAUNCH_GRAPH) MUST(graph_capture(&graph, driver_stream(), record_nothing));
}

REPEAT(launch) {
  CUstream stream = on_default_stream ? NULL : worker->stream;
  if (launch_call == LAUNCH_GRAPH)
    while (count--) MUST(cu.cuGraphLaunch(graph, stream));
  else
    while (count--) MUST(kernel_launch(&nothing, launch_call, per_thread, stream));
}

REPEAT(synchronize) {
  while (count--) MUST(cu.cuStreamSynchronize(worker->stream));
}

// The context stays alive throughout.
REPEAT(retain_context) {
  CUcontext context;
  while (count--) {
    MUST(cu.cuDevicePrimaryCtxRetain(&context, 0));
    MUST(cu.cuDevicePrimaryCtxRelease_v2(0));
  }
}

REPEAT(create_context) {
  CUcontext context;
  while (count--) {
    MUST(cu.cuCtxCreate_v2(&context, 0, 0));
    MUST(cu.cuCtxDestroy_v2(context));
  }
}

static const struct call CALLS[] = {
    {"allocate", prepare_allocator, allocate, false},
    {"replace", prepare_replace, replace, false},
    {"cards", prepare_cards, allocate_on_each_card, false},
    {"refuse", fill_limit, refuse, false},
    {"memory-info", NULL, memory_info, false},
    {"total-memory", NULL, total_memory, false},
    {"nvml-memory-info", prepare_nvml, nvml_memory_info, false},
    {"proc-address", NULL, proc_address, false},
    {"driver-symbol", NULL, driver_symbol, false},
    {"other-symbol", NULL, other_symbol, false},
    {"launch", prepare_launch, launch, true},
    {"synchronize", NULL, synchronize, false},
    {"retain-context", NULL, retain_context, false},
    {"create-context", NULL, create_context, false},
};

const struct call *call_named(const char *name) {
  for (const struct call *call = CALLS; call < CALLS + COUNT(CALLS); call++)
    if (!strcmp(call->name, name)) return call;
  quit(2, "there is no job '%s': see the head of cuda-shim/workloads/bench/main.c", name);
}

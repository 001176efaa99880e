// Launches. With no compute limit or priority in play on a card that the process uses, each is a check and a jump.
//
// Otherwise each asks the driver for its context, and goes straight on if that is on another card. No answer can be
// kept: a CUkernel on a default stream runs in whichever context is current, and calls that we don't hook change that,
// and end streams and functions, whose handles are then given out again.
#include "base/clock.h"
#include "hooks/cuda/graphs.h"
#include "hooks/cuda/timer.h"

#include <pthread.h>

// A kernel's length goes with its grid, so each order of magnitude is priced apart.
static inline uint64_t kernel_key(CUfunction function, uint64_t blocks) {
  return (uintptr_t)function << 7 | (64 - __builtin_clzll(blocks | 1));
}

static NOT_INLINE void pace_slowly(struct launch *launch, CUstream stream, struct cuda *cuda, struct context *context) {
  if (!cuda) {
    // Before cuInit there is nothing to go by; afterwards no card will ever be counted.
    int count;
    if (ANSWERED(cuDeviceGetCount(&count))) STORE(&pacing_on, PACING_OFF);
    return;
  }
  // A captured launch only adds a node, which is paced with its graph.
  if (!context || !stream_runs(stream)) return;
  quota_use_card(context->gpu->card);
  if (LOAD(context->gpu->is_unpaced) ||
      !pacing_attach(&context->pacer, context->gpu->card, &event_timer, LOAD(&context->handle)))
    return;
  *launch = (struct launch){.key = launch->key, .lane = launch->lane, .pacer = context->pacer};
  pacing_await(launch);
  if (launch->timing && !timer_start(launch, stream)) pacer_end(launch, LAUNCH_UNTIMED, machine_now_ns());
}

// `stream` is in the form that every call understands. It is not taken to be the only known context's where that would
// leave its launch unpaced.
static INLINE struct context *context_of_launch(struct cuda *cuda, CUstream stream) {
  if (!cuda) return NULL;
  if (stream_is_default(stream)) return context_current(cuda);
  bool may_assume = LOAD(&cuda->context_count) == 1 && !LOAD(LOAD(&cuda->contexts->gpu)->is_unpaced);
  return may_assume ? context_of_stream(cuda, stream) : context_behind_stream(cuda, stream);
}

static INLINE bool goes_unpaced(const struct context *context) {
  return context && LOAD(context->gpu->is_unpaced) && (pacing_note_looked(), true);
}

// Before the driver's call.
static INLINE void pace(struct launch *launch, struct cuda *cuda, struct context *context, uint64_t key,
                        CUstream stream) {
  uint64_t lane = stream == CU_STREAM_PER_THREAD ? pthread_self() : stream == CU_STREAM_LEGACY ? 0 : (uintptr_t)stream;
  struct pacer *pacer = context ? LOAD(&context->pacer) : NULL;
  launch->timing = NULL;
  if (LIKELY(pacer)) {
    uint64_t now = machine_now_ns();
    cuda_lock(cuda);
    bool passed = pacer_pass(pacer, key, lane, now);
    cuda_unlock(cuda);
    if (LIKELY(passed)) return;
  }
  launch->key = key;
  launch->lane = lane;
  pace_slowly(launch, stream, cuda, context);
}

static NOT_INLINE void end_timing(struct launch *launch, CUstream stream, CUresult result) {
  uint64_t returned_ns = machine_now_ns();
  enum launch_end end = result != CUDA_SUCCESS       ? LAUNCH_FAILED
                        : timer_stop(launch, stream) ? LAUNCH_TIMED
                                                     : LAUNCH_UNTIMED;
  pacer_end(launch, end, returned_ns);
}

static inline CUresult launched(struct launch *launch, CUstream stream, CUresult result) {
  if (UNLIKELY(launch->timing)) end_timing(launch, stream, result);
  return result;
}

// The export itself is assembly: a compiler would copy the arguments on the stack before it jumped.
// clang-format off
#ifdef __x86_64__
#define CHECK_AND_JUMP(paced) "endbr64; cmpb $0, pacing_on(%%rip); jne " paced "; jmp *driver+%c0(%%rip)\n"
#else
#define CHECK_AND_JUMP(paced)                                                                                          \
  "hint #34; adrp x16, pacing_on; ldrb w16, [x16, :lo12:pacing_on]; cbz w16, 1f; b " paced "\n"                        \
  "1: adrp x16, driver+%c0; ldr x16, [x16, :lo12:driver+%c0]; br x16\n"
#endif

#define LAUNCH_HOOK(name, parameters, arguments, key, stream)                                                          \
  static __attribute__((used)) CUresult paced_##name parameters {                                                      \
    CUstream on = stream;                                                                                              \
    struct cuda *cuda = cuda_state();                                                                                  \
    struct context *context = context_of_launch(cuda, on);                                                             \
    if (goes_unpaced(context)) return driver.name arguments;                                                           \
    struct launch launch;                                                                                              \
    pace(&launch, cuda, context, key, on);                                                                             \
    return launched(&launch, on, driver.name arguments);                                                               \
  }                                                                                                                    \
  static __attribute__((used)) void emit_##name(void) {                                                                \
    __asm__(".pushsection .text.launches, \"ax\"; .globl " #name "; .type " #name ", %%function; .p2align 5\n"        \
            #name ": " CHECK_AND_JUMP("paced_" #name)                                                                  \
            ".size " #name ", . - " #name "; .popsection" : : "i"(offsetof(struct driver, name)));                     \
  }
// clang-format on

#define KERNEL_PARAMETERS                                                                                              \
  CUfunction f, unsigned int x, unsigned int y, unsigned int z, unsigned int bx, unsigned int by, unsigned int bz,     \
      unsigned int shared, CUstream stream, void **values
#define KERNEL_ARGUMENTS f, x, y, z, bx, by, bz, shared, stream, values
#define KERNEL_KEY kernel_key(f, (uint64_t)x *y *z)
#define CONFIG_KEY kernel_key(f, config ? (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ : 0)

// clang-format off
LAUNCH_HOOK(cuLaunchKernel, (KERNEL_PARAMETERS, void **extra), (KERNEL_ARGUMENTS, extra), KERNEL_KEY, stream)
LAUNCH_HOOK(cuLaunchKernel_ptsz, (KERNEL_PARAMETERS, void **extra), (KERNEL_ARGUMENTS, extra), KERNEL_KEY, per_thread(stream))
LAUNCH_HOOK(cuLaunchCooperativeKernel, (KERNEL_PARAMETERS), (KERNEL_ARGUMENTS), KERNEL_KEY, stream)
LAUNCH_HOOK(cuLaunchCooperativeKernel_ptsz, (KERNEL_PARAMETERS), (KERNEL_ARGUMENTS), KERNEL_KEY, per_thread(stream))
LAUNCH_HOOK(cuLaunchKernelEx, (const CUlaunchConfig *config, CUfunction f, void **values, void **extra),
            (config, f, values, extra), CONFIG_KEY, config ? config->hStream : NULL)
LAUNCH_HOOK(cuLaunchKernelEx_ptsz, (const CUlaunchConfig *config, CUfunction f, void **values, void **extra),
            (config, f, values, extra), CONFIG_KEY, per_thread(config ? config->hStream : NULL))
LAUNCH_HOOK(cuLaunch, (CUfunction f), (f), kernel_key(f, 1), NULL)
LAUNCH_HOOK(cuLaunchGrid, (CUfunction f, int x, int y), (f, x, y), kernel_key(f, (uint64_t)x * y), NULL)
LAUNCH_HOOK(cuLaunchGridAsync, (CUfunction f, int x, int y, CUstream stream), (f, x, y, stream), kernel_key(f, (uint64_t)x * y), stream)
// clang-format on

CUresult cuLaunchCooperativeKernelMultiDevice(CUDA_LAUNCH_PARAMS *list, unsigned int count, unsigned int flags) {
  struct launch launches[LEDGER_DEVICES];
  struct cuda *cuda = cuda_state();
  unsigned paced = cuda && LOAD(&pacing_on) && list ? min64(count, COUNT(launches)) : 0;
  for (unsigned i = 0; i < paced; i++) {
    struct context *context = context_of_launch(cuda, list[i].hStream);
    uint64_t blocks = (uint64_t)list[i].gridDimX * list[i].gridDimY * list[i].gridDimZ;
    if (goes_unpaced(context))
      launches[i].timing = NULL;
    else
      pace(&launches[i], cuda, context, kernel_key(list[i].function, blocks), list[i].hStream);
  }
  CUresult result = driver.cuLaunchCooperativeKernelMultiDevice(list, count, flags);
  for (unsigned i = 0; i < paced; i++) launched(&launches[i], list[i].hStream, result);
  return result;
}

static inline CUresult launch_graph(graph_call *const *call, CUgraphExec graph, CUstream stream, bool ptsz) {
  if (LIKELY(!LOAD(&pacing_on))) return graph_run(call, graph, stream, ptsz);
  CUstream on = ptsz ? per_thread(stream) : stream;
  struct cuda *cuda = cuda_state();
  struct context *context = context_of_launch(cuda, on);
  if (goes_unpaced(context)) return graph_run(call, graph, stream, ptsz);
  struct launch launch;
  pace(&launch, cuda, context, (uintptr_t)graph << 7 | 127, on);
  return launched(&launch, on, graph_run(call, graph, stream, ptsz));
}

CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  return launch_graph(&driver.cuGraphLaunch, graph, stream, false);
}
CUresult cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) {
  return launch_graph(&driver.cuGraphLaunch_ptsz, graph, stream, true);
}

// Keeps a card busy with kernels of known length, and prints its progress as a line of JSON every 50 ms.
//
//   kernels-ns=N[,N]...  lengths, used in turn (1000000)
//   call=plain|extended|cooperative|graph, per-thread=1 for the _ptsz form
//   streams=N            launches go to N streams in turn; 0 is the default stream (1)
//   graph-kernels=N      in each graph (8)
//   burst=N              wait for the card after N launches; 0 never waits (0)
//   duty=PERCENT         after each burst, rest so that the work would fill this much of the time (100)
//   timed=1              also print how long each burst took, from its first launch to the end of its wait
//   seconds=N            0 runs until it is killed (0)
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "simulator/workload.h"
#include "workloads/common/kernels.h"
#include "workloads/common/options.h"

enum { MAX_KERNELS = 64, MAX_STREAMS = 64, NS_PER_BLOCK = 100, COOPERATIVE_BLOCKS = 16, REPORT_NS = 50000000 };

static struct kernel kernels[MAX_KERNELS];
static size_t kernel_count;
static uint64_t graph_ns, launches;
static CUcontext context;

// A grid grows with its kernel's length, as real ones do, so that shims that price a launch by its grid have a chance.
static void read_kernels(enum launch_call call) {
  const char *text = option_text("kernels-ns", "1000000");
  for (char *end;; text = end + 1) {
    uint64_t ns = strtoull(text, &end, 10);
    if (!ns || ns > 10 * SECOND || (*end && *end != ',') || kernel_count == MAX_KERNELS)
      quit(2, "kernels-ns takes up to %d lengths from 1 ns to 10 s, with commas between", MAX_KERNELS);
    uint64_t blocks = call == LAUNCH_COOPERATIVE ? COOPERATIVE_BLOCKS : 1 + ns / NS_PER_BLOCK;
    kernels[kernel_count++] = kernel_named("spin", (unsigned)blocks, ns);
    if (!*end) return;
  }
}

static CUresult record_graph(CUstream stream) {
  graph_ns = 0;
  for (uint64_t i = 0, count = option("graph-kernels", 8); i < count; i++) {
    MUST(kernel_launch(&kernels[i % kernel_count], LAUNCH_PLAIN, false, stream));
    graph_ns += kernels[i % kernel_count].ns;
  }
  return 0;
}

// The simulator runs no code, so it is asked for the figure, on its first card.
static void *report(void *unused) {
  MUST(cu.cuCtxSetCurrent(context));
  __typeof__(vgpuSimBusyNs) *simulated_busy_ns = dlsym(cuda_library, "vgpuSimBusyNs");
  CUdeviceptr counter = simulated_busy_ns ? 0 : kernels_busy_counter();
  CUstream stream = counter ? driver_stream() : NULL;
  uint64_t length_ns = times(option("seconds", 0), SECOND), start_ns = now_ns();
  for (;; sleep_ns(REPORT_NS)) {
    uint64_t busy_ns = simulated_busy_ns ? simulated_busy_ns(0) : 0;
    if (counter) {
      MUST(cu.cuMemcpyDtoHAsync_v2(&busy_ns, counter, sizeof busy_ns, stream));
      MUST(cu.cuStreamSynchronize(stream));
    }
    uint64_t time_ns = now_ns();
    printf("{\"nowNs\":%" PRIu64 ",\"launches\":%" PRIu64 ",\"busyNs\":%" PRIu64 "}\n", time_ns, LOAD(&launches),
           busy_ns);
    fflush(stdout);
    if (length_ns && time_ns - start_ns >= length_ns) _exit(0);
  }
  return unused;
}

int main(int count, char **arguments) {
  options_read(arguments + (count > 0), "kernels-ns call per-thread streams graph-kernels burst duty timed seconds");
  enum launch_call call = launch_call_option();
  bool per_thread = option("per-thread", 0), is_timed = option("timed", 0);
  uint64_t stream_count = option("streams", 1), duty = option("duty", 100), burst = option("burst", duty < 100);
  if (stream_count > MAX_STREAMS) quit(2, "streams must be at most %d", MAX_STREAMS);
  if (!duty || duty > 100 || (duty < 100 && !burst)) quit(2, "duty must be 1 to 100, and below 100 needs a burst");
  quit_with_parent();

  context = driver_start();
  read_kernels(call);
  CUstream streams[MAX_STREAMS] = {0};
  CUgraphExec graphs[MAX_STREAMS] = {0};
  for (uint64_t i = 0; i < stream_count; i++) streams[i] = driver_stream();
  stream_count = max64(stream_count, 1);
  // One graph can't run on two streams at once.
  for (uint64_t i = 0; call == LAUNCH_GRAPH && i < stream_count; i++)
    MUST(graph_capture(&graphs[i], driver_stream(), record_graph));

  pthread_t reporter;
  MUST(pthread_create(&reporter, NULL, report, NULL));
  for (uint64_t turn = 0, work_ns = 0, began_ns = now_ns();; STORE(&launches, ++turn)) {
    uint64_t slot = turn % stream_count;
    struct kernel *kernel = &kernels[turn % kernel_count];
    if (call == LAUNCH_GRAPH)
      MUST((per_thread ? cu.cuGraphLaunch_ptsz : cu.cuGraphLaunch)(graphs[slot], streams[slot]));
    else
      MUST(kernel_launch(kernel, call, per_thread, streams[slot]));
    work_ns += call == LAUNCH_GRAPH ? graph_ns : kernel->ns;

    if (!burst || (turn + 1) % burst) continue;
    MUST(cu.cuCtxSynchronize());
    uint64_t ended_ns = now_ns();
    if (is_timed) printf("{\"nowNs\":%" PRIu64 ",\"burstNs\":%" PRIu64 "}\n", ended_ns, ended_ns - began_ns);
    if (duty < 100) sleep_ns(work_ns * (100 - duty) / duty);
    began_ns = now_ns();
    work_ns = 0;
  }
}

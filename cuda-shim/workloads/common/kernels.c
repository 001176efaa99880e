#include "workloads/common/kernels.h"
#include "workloads/common/options.h"

// Only the first thread of `spin` runs on. It follows the card's clock, and takes a step of over 100 microseconds
// for time in which another process had the card. Each stretch of that clock is added to `busy` once, by whichever
// kernel moves `seen` past it, so kernels that overlap are not counted twice.
static const char PTX[] = ".version 6.3\n"
                          ".target sm_52\n"
                          ".address_size 64\n"
                          ".visible .global .align 8 .u64 busy;\n"
                          ".visible .global .align 8 .u64 seen;\n"
                          ".visible .entry nothing(.param .u64 ns) { ret; }\n"
                          ".visible .entry spin(.param .u64 ns) {\n"
                          "  .reg .pred %skip;\n"
                          "  .reg .u32 %thread, %block;\n"
                          "  .reg .u64 %before, %now, %old, %step;\n"
                          "  .reg .s64 %left;\n"
                          "  mov.u32 %thread, %tid.x;\n"
                          "  mov.u32 %block, %ctaid.x;\n"
                          "  or.b32 %thread, %thread, %block;\n"
                          "  setp.ne.u32 %skip, %thread, 0;\n"
                          "  @%skip ret;\n"
                          "  ld.param.s64 %left, [ns];\n"
                          "  mov.u64 %before, %globaltimer;\n"
                          "  atom.global.max.u64 %old, [seen], %before;\n"
                          "again:\n"
                          "  mov.u64 %now, %globaltimer;\n"
                          "  sub.u64 %step, %now, %before;\n"
                          "  mov.u64 %before, %now;\n"
                          "  setp.gt.u64 %skip, %step, 100000;\n"
                          "  @!%skip sub.s64 %left, %left, %step;\n"
                          "  atom.global.max.u64 %old, [seen], %now;\n"
                          "  sub.u64 %step, %now, %old;\n"
                          "  setp.gt.u64 %skip, %step, 100000;\n"
                          "  @!%skip red.global.add.u64 [busy], %step;\n"
                          "  setp.gt.s64 %skip, %left, 0;\n"
                          "  @%skip bra again;\n"
                          "  ret;\n"
                          "}\n";

static CUmodule module;

struct kernel kernel_named(const char *name, unsigned blocks, uint64_t ns) {
  if (!module) MUST(cu.cuModuleLoadData(&module, PTX));
  struct kernel kernel = {.blocks = blocks, .ns = ns};
  MUST(cu.cuModuleGetFunction(&kernel.function, module, name));
  return kernel;
}

CUdeviceptr kernels_busy_counter(void) {
  CUdeviceptr counter;
  size_t bytes;
  MUST(cu.cuModuleGetGlobal_v2(&counter, &bytes, module, "busy"));
  return counter;
}

enum launch_call launch_call_option(void) {
  static const char *const NAMES[] = {"plain", "extended", "cooperative", "graph"};
  const char *name = option_text("call", NAMES[LAUNCH_PLAIN]);
  size_t call = find_word(name, NAMES, COUNT(NAMES));
  if (call == COUNT(NAMES)) quit(2, "call must be plain, extended, cooperative or graph, not '%s'", name);
  return call;
}

CUresult graph_capture(CUgraphExec *executable, CUstream stream, CUresult (*record)(CUstream stream)) {
  CUgraph graph = NULL;
  MUST(cu.cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  CUresult status = record(stream);
  CUresult ended = cu.cuStreamEndCapture(stream, &graph);
  if (!status) status = ended;
  if (!status) status = cu.cuGraphInstantiateWithFlags(executable, graph, 0);
  if (graph) MUST(cu.cuGraphDestroy(graph));
  return status;
}

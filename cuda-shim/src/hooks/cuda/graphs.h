// Graphs that allocate. The driver takes their memory when they are uploaded or launched, and keeps it until a trim.
#pragma once

#include "hooks/cuda/state.h"

typedef CUresult graph_call(CUgraphExec, CUstream);

CUresult graph_run_charged(struct cuda *cuda, graph_call *call, CUgraphExec graph, CUstream stream, bool ptsz);

// Uploads or launches within the quota. `call` is in the driver's table.
static inline CUresult graph_run(graph_call *const *call, CUgraphExec graph, CUstream stream, bool ptsz) {
  struct cuda *cuda = cuda_state();
  return cuda && LOAD(&cuda->graph_count) ? graph_run_charged(cuda, *call, graph, stream, ptsz)
                                          : (*call)(graph, stream);
}

// For a free of a block that no allocator of ours has recorded.
void graph_output_freed(struct cuda *cuda, CUdeviceptr address);

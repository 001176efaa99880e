// Executable graphs: instantiating, updating, uploading and launching.
#include "graphs.h"

#include <stdlib.h>

struct steps {
  struct step *all;
  size_t count, room;
};

struct CUgraphExec_st {
  struct object object;
  CUgraph graph; // only if that has memory nodes
  uint64_t flags;
  bool has_memory;
  struct steps steps;
};

static struct slab executables = SLAB(struct CUgraphExec_st, 1 << 18);

void executable_forget(CUgraphExec executable) { executable->graph = NULL; }

static void flatten(CUgraph graph, struct steps *steps) {
  for (CUgraphNode node = graph->first; node; node = node->next) {
    if (steps->count == steps->room)
      steps->all = resize(steps->all, steps->room = 2 * steps->room + 4, sizeof *steps->all);
    steps->all[steps->count++] = node->step;
    if (node->step.block) node->step.block->count++;
    if (node->step.type == CU_GRAPH_NODE_TYPE_GRAPH) flatten(node->child, steps);
  }
}

static void drop_steps(struct steps *steps) {
  for (size_t i = 0; i < steps->count; i++) graph_block_release(steps->all[i].block);
  free(steps->all);
}

static void replace_steps(CUgraphExec executable, CUgraph graph, struct steps steps) {
  drop_steps(&executable->steps);
  if (executable->graph) executable->graph->executable = NULL;
  executable->steps = steps;
  executable->has_memory = graph && graph->has_memory;
  executable->graph = executable->has_memory ? graph : NULL;
  if (executable->graph) graph->executable = executable;
}

static CUresult instantiate(CUgraphExec *made, CUgraph graph, uint64_t flags) {
  LOCK();
  IN_CONTEXT();
  REQUIRE(made && is_graph(graph) && !graph->is_child);
  if (graph->executable) return CUDA_ERROR_NOT_SUPPORTED;
  CUgraphExec executable = slab_new(&executables);
  if (!executable) return CUDA_ERROR_OUT_OF_MEMORY;
  struct steps steps = {0};
  flatten(graph, &steps);
  replace_steps(executable, graph, steps);
  executable->flags = flags;
  return ANSWER(made, executable);
}

static CUresult destroy(CUgraphExec executable) {
  LOCK();
  REQUIRE(slab_holds(&executables, executable));
  replace_steps(executable, NULL, (struct steps){0});
  slab_delete(&executables, executable);
  return CUDA_SUCCESS;
}

static CUresult prepare(CUgraphExec executable, bool launching) {
  if (!executable->has_memory) return CUDA_SUCCESS;
  return graph_memory_prepare(executable->steps.all, executable->steps.count, launching,
                              executable->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
}

static CUresult start(CUgraphExec executable, CUstream handle, bool launching) {
  ON_STREAM();
  if (launching) queue_admit(stream->context);
  TRY(stream_of(handle, &stream)); // it may have gone during the wait
  REQUIRE(slab_holds(&executables, executable));
  TRY(capture_invalidate(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
  TRY(capture_check_work(stream));
  TRY(prepare(executable, launching));
  if (!launching) return CUDA_SUCCESS;
  // A run of plain kernels goes as one.
  struct kernel run = {0};
  for (size_t i = 0; i < executable->steps.count; i++) {
    const struct kernel *kernel = &executable->steps.all[i].kernel;
    if (kernel->add || kernel->target) {
      queue_kernel(stream, &run);
      run = *kernel;
    } else {
      run.duration_ns += kernel->duration_ns;
    }
  }
  queue_kernel(stream, &run);
  queue_launched(stream);
  return CUDA_SUCCESS;
}

static CUresult instantiate_as(CUgraphExec *made, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how,
                               CUstream by_default) {
  REQUIRE(made && how);
  how->hErrNode_out = NULL;
  how->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  CUgraphExec executable;
  TRY(instantiate(&executable, graph, how->flags));
  if (how->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) {
    CUresult result = start(executable, how->hUploadStream ? how->hUploadStream : by_default, false);
    if (result) destroy(executable);
    TRY(result);
  }
  how->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
  return ANSWER(made, executable);
}

FORWARD(10000, cuGraphInstantiate, instantiate(made, graph, 0), CUgraphExec *made, CUgraph graph, CUgraphNode *node,
        char *log, size_t log_bytes)
FORWARD(11000, cuGraphInstantiate_v2, instantiate(made, graph, 0), CUgraphExec *made, CUgraph graph, CUgraphNode *node,
        char *log, size_t log_bytes)
FORWARD(11040, cuGraphInstantiateWithFlags, instantiate(made, graph, flags), CUgraphExec *made, CUgraph graph,
        unsigned long long flags)
FORWARD(12000, cuGraphInstantiateWithParams, instantiate_as(made, graph, how, NULL), CUgraphExec *made, CUgraph graph,
        CUDA_GRAPH_INSTANTIATE_PARAMS *how)
FORWARD(12000, cuGraphInstantiateWithParams_ptsz, instantiate_as(made, graph, how, CU_STREAM_PER_THREAD),
        CUgraphExec *made, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how)
FORWARD(10000, cuGraphExecDestroy, destroy(executable), CUgraphExec executable)
WITH_PTSZ(11010, cuGraphUpload, start(executable, handle, false), CUgraphExec executable, CUstream handle)
WITH_PTSZ(10000, cuGraphLaunch, start(executable, handle, true), CUgraphExec executable, CUstream handle)

static CUresult update(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResult *outcome) {
  LOCK();
  REQUIRE(outcome && slab_holds(&executables, executable) && is_graph(graph));
  if (graph->executable && graph->executable != executable) return CUDA_ERROR_NOT_SUPPORTED;
  struct steps steps = {0};
  flatten(graph, &steps);
  bool same_shape = steps.count == executable->steps.count;
  for (size_t i = 0; same_shape && i < steps.count; i++)
    same_shape = steps.all[i].type == executable->steps.all[i].type;
  if (same_shape) replace_steps(executable, graph, steps);
  if (!same_shape) drop_steps(&steps);
  *outcome = same_shape ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
  return same_shape ? CUDA_SUCCESS : CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
}

FORWARD(10020, cuGraphExecUpdate, update(executable, graph, outcome), CUgraphExec executable, CUgraph graph,
        CUgraphNode *node, CUgraphExecUpdateResult *outcome)

CUDA(12000, cuGraphExecUpdate_v2, CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *outcome) {
  ENTER();
  REQUIRE(outcome);
  outcome->errorNode = outcome->errorFromNode = NULL;
  return update(executable, graph, &outcome->result);
}

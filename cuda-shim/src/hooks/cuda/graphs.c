#include "hooks/cuda/graphs.h"
#include "hooks/cuda/pools.h"

#include <stdlib.h>

// What an executable graph's nodes ask of each device.
struct needs {
  struct need {
    uint64_t all_bytes, largest_bytes, unfreed_bytes;
    uint64_t live_bytes; // of the unfreed, what an earlier launch left allocated
    uint64_t held_at;    // one more than the count of its pool's falls when it last ran there
  } on[LEDGER_DEVICES];
  struct map outputs; // the blocks that a launch leaves allocated. By address: size << 4 | device
};

struct survey {
  struct cuda *cuda;
  struct needs needs;
};

static void survey_graph(struct survey *survey, CUgraph graph, bool frees);

static void survey_node(struct survey *survey, CUgraphNode node, bool frees) {
  CUgraphNodeType type;
  CUgraph child;
  CUDA_MEM_ALLOC_NODE_PARAMS allocation;
  CUdeviceptr address;
  if (!ANSWERED(cuGraphNodeGetType(node, &type))) return;
  if (type == CU_GRAPH_NODE_TYPE_GRAPH && ANSWERED(cuGraphChildGraphNodeGetGraph(node, &child))) {
    survey_graph(survey, child, frees);
  } else if (frees && type == CU_GRAPH_NODE_TYPE_MEM_FREE && ANSWERED(cuGraphMemFreeNodeGetParams(node, &address))) {
    uint64_t freed = map_take(&survey->needs.outputs, address);
    survey->needs.on[freed & 15].unfreed_bytes -= freed >> 4;
  } else if (!frees && type == CU_GRAPH_NODE_TYPE_MEM_ALLOC &&
             ANSWERED(cuGraphMemAllocNodeGetParams(node, &allocation))) {
    struct gpu *gpu = gpu_located(survey->cuda, allocation.poolProps.location);
    if (!gpu) return;
    struct need *need = &survey->needs.on[gpu->ordinal];
    uint64_t bytes = min64(allocation.bytesize, MEMORY_MAX_BYTES);
    need->all_bytes += round_up(bytes, page_of(gpu));
    need->largest_bytes = max64(need->largest_bytes, bytes);
    // Nodes whose lives don't overlap may share an address.
    struct map *outputs = &survey->needs.outputs;
    if (!map_find(outputs, allocation.dptr) && map_put(outputs, allocation.dptr, bytes << 4 | gpu->ordinal))
      need->unfreed_bytes += bytes;
  }
}

static void survey_graph(struct survey *survey, CUgraph graph, bool frees) {
  size_t count = 0;
  CUgraphNode *nodes = ANSWERED(cuGraphGetNodes(graph, NULL, &count)) && count ? malloc(count * sizeof *nodes) : NULL;
  if (nodes && ANSWERED(cuGraphGetNodes(graph, nodes, &count)))
    for (size_t i = 0; i < count; i++) survey_node(survey, nodes[i], frees);
  free(nodes);
}

static void free_needs(struct needs *needs) {
  if (needs) map_clear(&needs->outputs);
  free(needs);
}

// Gives those that it had, for the caller to free. Either may be NULL.
static struct needs *swap_needs(struct cuda *cuda, CUgraphExec executable, struct needs *needs) {
  cuda_lock(cuda);
  struct needs *old = (struct needs *)map_take(&cuda->graphs, (uintptr_t)executable);
  if (needs && map_put(&cuda->graphs, (uintptr_t)executable, (uintptr_t)needs)) needs = NULL;
  STORE(&cuda->graph_count, cuda->graphs.count);
  cuda_unlock(cuda);
  free_needs(needs);
  return old;
}

// Reading the nodes serves for graphs that were built and for those that were captured.
static CUresult note_graph(CUresult result, const CUgraphExec *executable, CUgraph graph) {
  struct survey survey = {.cuda = cuda_state()};
  if (result != CUDA_SUCCESS || !survey.cuda) return result;
  CUstreamCaptureMode mode = capture_relax();
  survey_graph(&survey, graph, false);
  struct needs *needs = survey.needs.outputs.count ? malloc(sizeof *needs) : NULL;
  if (needs) survey_graph(&survey, graph, true), *needs = survey.needs;
  capture_restore(mode);
  if (!needs) map_clear(&survey.needs.outputs);
  free_needs(swap_needs(survey.cuda, *executable, needs));
  return result;
}

struct upload {
  struct request request;
  struct need need;
  CUgraphExec graph;
  CUstream stream;
  uint64_t kept_bytes;
};

// What the device keeps for other graphs may serve this one, but for their outputs.
static uint64_t least(struct request *request) {
  const struct need *need = &((struct upload *)request)->need;
  uint64_t at_once = round_up(max64(need->largest_bytes, need->unfreed_bytes), page_of(request->gpu));
  const struct gpu *gpu = request->gpu;
  uint64_t spare = minus(gpu->graphs.reserved_bytes, minus(gpu->output_bytes, need->live_bytes));
  return pool_round(&gpu->graphs, minus(at_once, spare));
}

static CUresult call(struct request *request) {
  struct upload *upload = (struct upload *)request;
  CUresult result = driver.cuGraphUpload(upload->graph, upload->stream);
  if (result == CUDA_SUCCESS) upload->kept_bytes = pool_ask(&request->gpu->graphs, NULL);
  return result;
}

static bool record(struct request *request) {
  pool_note_growth(&request->gpu->graphs, request, ((struct upload *)request)->kept_bytes);
  return true;
}

static void undo(struct request *request) {
  STORE(&request->gpu->graphs.undone, true);
  stream_await_idle(((struct upload *)request)->stream);
  pool_refresh(request->cuda, &request->gpu->graphs, 0);
}

// A graph that still holds its memory takes none, so it runs on even in a group that is past its limit.
static bool replays_past_limit(const struct gpu *gpu, const struct need *need) {
  cuda_lock(cuda_region);
  bool replays = need->held_at == gpu->graphs.falls + UINT64_C(1) && charge_is_past_limit(gpu->card);
  cuda_unlock(cuda_region);
  return replays;
}

// Counts the graph's outputs that are allocated. If it was `launched`, they all are.
static void count_outputs(struct cuda *cuda, struct needs *needs, bool launched) {
  for (int i = 0; i < cuda->gpu_count; i++) needs->on[i].live_bytes = 0;
  for (uint32_t i = 0; i < needs->outputs.capacity; i++) {
    struct map_entry output = needs->outputs.entries[i];
    if (!output.key) continue;
    if (map_find(&cuda->outputs, output.key))
      needs->on[output.value & 15].live_bytes += output.value >> 4;
    else if (launched && map_put(&cuda->outputs, output.key, output.value))
      cuda->gpus[output.value & 15].output_bytes += output.value >> 4;
  }
}

void graph_output_freed(struct cuda *cuda, CUdeviceptr address) {
  cuda_lock(cuda);
  uint64_t output = map_take(&cuda->outputs, address);
  cuda->gpus[output & 15].output_bytes -= output >> 4;
  cuda_unlock(cuda);
}

static void note_held(struct cuda *cuda, CUgraphExec graph, bool launched) {
  cuda_lock(cuda);
  const struct map_entry *entry = map_find(&cuda->graphs, (uintptr_t)graph);
  if (entry) count_outputs(cuda, (struct needs *)entry->value, launched);
  for (int i = 0; entry && i < cuda->gpu_count; i++)
    ((struct needs *)entry->value)->on[i].held_at = cuda->gpus[i].graphs.falls + UINT64_C(1);
  cuda_unlock(cuda);
}

// A launch can't be undone, so the graph is uploaded first: that takes the memory, and runs nothing.
static CUresult upload_within_quota(struct cuda *cuda, const struct needs *needs, CUgraphExec graph, CUstream stream) {
  static const struct allocator allocator = {least, call, record, undo};
  CUresult result = CUDA_SUCCESS;
  for (int i = 0; i < cuda->gpu_count && result == CUDA_SUCCESS; i++) {
    struct upload upload = {.need = needs->on[i], .graph = graph, .stream = stream};
    if (!upload.need.all_bytes || replays_past_limit(&cuda->gpus[i], &upload.need)) continue;
    request_describe(&upload.request, cuda, &cuda->gpus[i], KIND_GRAPH, upload.need.all_bytes,
                     pool_round(&cuda->gpus[i].graphs, upload.need.all_bytes));
    result = allocate(&allocator, &upload.request);
  }
  return result;
}

CUresult graph_run_charged(struct cuda *cuda, graph_call *run, CUgraphExec graph, CUstream stream, bool ptsz) {
  struct needs needs;
  cuda_lock(cuda);
  const struct map_entry *entry = map_find(&cuda->graphs, (uintptr_t)graph);
  if (entry) count_outputs(cuda, (struct needs *)entry->value, false);
  if (entry) needs = *(struct needs *)entry->value;
  cuda_unlock(cuda);
  CUstream meant = ptsz ? per_thread(stream) : stream;
  if (!entry || !stream_runs(meant)) return run(graph, stream);

  CUresult result = upload_within_quota(cuda, &needs, graph, meant);
  // Any other failure is the call's own to report.
  if (result != CUDA_ERROR_OUT_OF_MEMORY) result = run(graph, stream);
  for (int i = 0; i < cuda->gpu_count; i++)
    if (needs.on[i].all_bytes)
      pool_refresh(cuda, &cuda->gpus[i].graphs, result == CUDA_ERROR_OUT_OF_MEMORY ? 0 : KEEP_ALL);
  if (result == CUDA_SUCCESS) note_held(cuda, graph, run != driver.cuGraphUpload && run != driver.cuGraphUpload_ptsz);
  return result;
}

CUresult cuGraphUpload(CUgraphExec graph, CUstream stream) {
  return graph_run(&driver.cuGraphUpload, graph, stream, false);
}
CUresult cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) {
  return graph_run(&driver.cuGraphUpload_ptsz, graph, stream, true);
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *failed, char *log, size_t bytes) {
  cuda_state();
  return note_graph(driver.cuGraphInstantiate(executable, graph, failed, log, bytes), executable, graph);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *failed, char *log, size_t bytes) {
  cuda_state();
  return note_graph(driver.cuGraphInstantiate_v2(executable, graph, failed, log, bytes), executable, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
  cuda_state();
  return note_graph(driver.cuGraphInstantiateWithFlags(executable, graph, flags), executable, graph);
}

// An upload that is asked for with the instantiation is made separately, once the graph's needs are known.
static CUresult instantiate(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters,
                            bool ptsz) {
  bool uploads = cuda_state() && parameters && (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
  if (uploads) parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
  CUresult result = (ptsz ? driver.cuGraphInstantiateWithParams_ptsz
                          : driver.cuGraphInstantiateWithParams)(executable, graph, parameters);
  if (uploads) parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
  if (note_graph(result, executable, graph) != CUDA_SUCCESS || !uploads) return result;
  result = (ptsz ? cuGraphUpload_ptsz : cuGraphUpload)(*executable, parameters->hUploadStream);
  if (result == CUDA_SUCCESS) return result;
  UNDO(cuGraphExecDestroy(*executable));
  *executable = NULL;
  parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
  return result;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph,
                                      CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
  return instantiate(executable, graph, parameters, false);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph,
                                           CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
  return instantiate(executable, graph, parameters, true);
}

// An update keeps the topology, so a graph without allocations gains none.
static CUresult note_update(CUresult result, CUgraphExec executable, CUgraph graph) {
  struct cuda *cuda = cuda_state();
  return cuda && LOAD(&cuda->graph_count) ? note_graph(result, &executable, graph) : result;
}

CUresult cuGraphExecUpdate(CUgraphExec executable, CUgraph graph, CUgraphNode *failed,
                           CUgraphExecUpdateResult *outcome) {
  cuda_state();
  return note_update(driver.cuGraphExecUpdate(executable, graph, failed, outcome), executable, graph);
}

CUresult cuGraphExecUpdate_v2(CUgraphExec executable, CUgraph graph, CUgraphExecUpdateResultInfo *outcome) {
  cuda_state();
  return note_update(driver.cuGraphExecUpdate_v2(executable, graph, outcome), executable, graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  struct cuda *cuda = cuda_state();
  if (!cuda || !LOAD(&cuda->graph_count)) return driver.cuGraphExecDestroy(executable);
  struct needs *needs = swap_needs(cuda, executable, NULL);
  CUresult result = driver.cuGraphExecDestroy(executable);
  if (result != CUDA_SUCCESS && needs) needs = swap_needs(cuda, executable, needs);
  free_needs(needs);
  return result;
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
  struct cuda *cuda = cuda_state();
  struct gpu *gpu = cuda ? gpu_at(cuda, ordinal) : NULL;
  if (!gpu) return driver.cuDeviceGraphMemTrim(ordinal);
  struct claim claim;
  pool_expect_refund(cuda, &gpu->graphs, &claim);
  CUresult result = driver.cuDeviceGraphMemTrim(ordinal);
  pool_refresh(cuda, &gpu->graphs, KEEP_ALL);
  quota_cancel(&claim);
  return result;
}

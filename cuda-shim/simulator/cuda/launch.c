// Modules, their functions, and launching those.
#include "driver.h"

#include <stdlib.h>
#include <string.h>

enum behaviour { INSTANT, SPIN, MEET, BEHAVIOURS };

struct CUfunc_st {
  struct object object;
  enum behaviour behaviour;
  CUmodule module;
};

struct CUmod_st {
  struct object object;
  CUcontext context;
  uint64_t bytes, ballast_bytes;
  shared64 unloaded_bytes; // what its first launch will take
  CUfunction functions[BEHAVIOURS];
};

static struct slab modules = SLAB(struct CUmod_st, 65536), functions = SLAB(struct CUfunc_st, 65536 * BEHAVIOURS);

// All that is read of an image: the size of a PTX variable of this name.
static uint64_t ballast_of(const char *image) {
  static const char declaration[] = ".b8 ballast[";
  const char *found = *image == '.' ? strstr(image, declaration) : NULL;
  return found ? strtoull(found + strlen(declaration), NULL, 10) : 0;
}

static CUresult load(CUmodule *made, const void *image) {
  LOCK();
  IN_CONTEXT();
  REQUIRE(made && image);
  uint64_t ballast_bytes = ballast_of(image), bytes = machine->knobs.module_bytes + ballast_bytes;
  TRY_TRIMMING(context->card, card_allocate(context->card, MODULE, bytes));
  CUmodule module = slab_new(&modules);
  if (!module) {
    card_free(context->card, MODULE, bytes);
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
  module->context = context;
  module->bytes = bytes;
  module->ballast_bytes = ballast_bytes;
  module->unloaded_bytes = machine->knobs.first_launch_bytes;
  return ANSWER(made, module);
}

FORWARD(2000, cuModuleLoad, load(module, path), CUmodule *module, const char *path)
FORWARD(2000, cuModuleLoadData, load(module, image), CUmodule *module, const void *image)
FORWARD(2010, cuModuleLoadDataEx, load(module, image), CUmodule *module, const void *image, unsigned count,
        CUjit_option *options, void **values)

FORWARD(11070, cuModuleGetLoadingMode,
        ANSWER(mode, machine->knobs.lazy_loading ? CU_MODULE_LAZY_LOADING : CU_MODULE_EAGER_LOADING),
        CUmoduleLoadingMode *mode)

static CUresult finish_loading(CUmodule module) {
  LOCK();
  TRY_TRIMMING(module->context->card, card_allocate(module->context->card, MODULE, module->unloaded_bytes));
  module->bytes += atomic_exchange(&module->unloaded_bytes, 0);
  return CUDA_SUCCESS;
}

static void module_delete(CUmodule module) {
  for (unsigned i = 0; i < BEHAVIOURS; i++)
    if (module->functions[i]) slab_delete(&functions, module->functions[i]);
  card_free(module->context->card, MODULE, module->bytes);
  slab_delete(&modules, module);
}

CUDA(2000, cuModuleUnload, CUmodule module) {
  ENTER();
  LOCK();
  if (!slab_holds(&modules, module)) return CUDA_ERROR_INVALID_HANDLE;
  module_delete(module);
  return CUDA_SUCCESS;
}

// The variable has a size, but no address that can be used.
CUDA(3020, cuModuleGetGlobal_v2, CUdeviceptr *address, size_t *bytes, CUmodule module, const char *name) {
  ENTER();
  LOCK();
  REQUIRE(name && (address || bytes));
  if (!slab_holds(&modules, module)) return CUDA_ERROR_INVALID_HANDLE;
  if (!module->ballast_bytes || strcmp(name, "ballast")) return CUDA_ERROR_NOT_FOUND;
  if (address) *address = (uintptr_t)module;
  if (bytes) *bytes = module->ballast_bytes;
  return CUDA_SUCCESS;
}

void modules_close(CUcontext context) {
  EACH(struct CUmod_st, module, modules) if (module->context == context) module_delete(module);
}

CUDA(2000, cuModuleGetFunction, CUfunction *found, CUmodule module, const char *name) {
  ENTER();
  REQUIRE(found && name);
  LOCK();
  if (!slab_holds(&modules, module)) return CUDA_ERROR_INVALID_HANDLE;
  enum behaviour behaviour = !strncmp(name, "spin", 4) ? SPIN : !strncmp(name, "meet", 4) ? MEET : INSTANT;
  CUfunction *function = &module->functions[behaviour];
  if (!*function) {
    if (!(*function = slab_new(&functions))) return CUDA_ERROR_OUT_OF_MEMORY;
    (*function)->behaviour = behaviour;
    (*function)->module = module;
  }
  return ANSWER(found, *function);
}

CUresult kernel_of(CUfunction function, void **parameters, struct kernel *kernel) {
  if (!slab_holds(&functions, function)) return CUDA_ERROR_INVALID_HANDLE;
  *kernel = (struct kernel){0};
  if (function->behaviour == INSTANT) return CUDA_SUCCESS;
  uint64_t *fields[] = {&kernel->duration_ns, &kernel->counter, &kernel->add, &kernel->target};
  for (unsigned i = 0; i < (function->behaviour == SPIN ? 1 : LENGTH(fields)); i++) {
    REQUIRE(parameters && parameters[i]);
    memcpy(fields[i], parameters[i], sizeof *fields[i]);
  }
  REQUIRE(kernel->counter < COUNTERS && kernel->duration_ns < 86400000 * MS);
  return CUDA_SUCCESS;
}

static CUresult launch_slowly(const CUDA_KERNEL_NODE_PARAMS *launch, const struct kernel *kernel, CUstream handle) {
  ON_STREAM();
  if (!stream->capture) queue_admit(stream->context);
  TRY(stream_of(handle, &stream)); // it may have gone during the wait
  TRY(capture_check_work(stream));
  if (stream->capture) return graph_add_kernel(stream->capture->graph, launch, NULL);
  queue_kernel(stream, kernel);
  queue_launched(stream);
  return CUDA_SUCCESS;
}

#define SHAPE unsigned x, unsigned y, unsigned z, unsigned width, unsigned height, unsigned depth, unsigned shared

static inline CUresult launch(CUfunction function, SHAPE, CUstream handle, void **parameters) {
  struct kernel kernel;
  REQUIRE(x && y && z && width && height && depth);
  TRY(kernel_of(function, parameters, &kernel));
  if (PEEK(function->module->unloaded_bytes)) TRY(finish_loading(function->module));
  if (!(kernel.duration_ns | kernel.add | kernel.target) && stream_if_plain(handle)) return CUDA_SUCCESS;
  CUDA_KERNEL_NODE_PARAMS node = {function, x, y, z, width, height, depth, shared, parameters, NULL, NULL, NULL};
  return launch_slowly(&node, &kernel, handle);
}

#define LAUNCH launch(function, x, y, z, width, height, depth, shared, handle, parameters)
WITH_PTSZ(4000, cuLaunchKernel, LAUNCH, CUfunction function, SHAPE, CUstream handle, void **parameters, void **extra)
WITH_PTSZ(9000, cuLaunchCooperativeKernel, LAUNCH, CUfunction function, SHAPE, CUstream handle, void **parameters)

static CUresult launch_as(const CUlaunchConfig *how, CUfunction function, void **parameters, CUstream by_default) {
  REQUIRE(how);
  return launch(function, how->gridDimX, how->gridDimY, how->gridDimZ, how->blockDimX, how->blockDimY, how->blockDimZ,
                how->sharedMemBytes, how->hStream ? how->hStream : by_default, parameters);
}

FORWARD(11060, cuLaunchKernelEx, launch_as(how, function, parameters, NULL), const CUlaunchConfig *how,
        CUfunction function, void **parameters, void **extra)
FORWARD(11060, cuLaunchKernelEx_ptsz, launch_as(how, function, parameters, CU_STREAM_PER_THREAD),
        const CUlaunchConfig *how, CUfunction function, void **parameters, void **extra)

CUDA(9000, cuLaunchCooperativeKernelMultiDevice, CUDA_LAUNCH_PARAMS *list, unsigned count, unsigned flags) {
  ENTER();
  REQUIRE(list && count);
  for (const CUDA_LAUNCH_PARAMS *how = list; how < list + count; how++)
    TRY(launch(how->function, how->gridDimX, how->gridDimY, how->gridDimZ, how->blockDimX, how->blockDimY,
               how->blockDimZ, how->sharedMemBytes, how->hStream, how->kernelParams));
  return CUDA_SUCCESS;
}

// The oldest forms carry no parameters, so only kernels that take no time can be launched by them.
#define BARE(x, y, handle) launch(function, x, y, 1, 1, 1, 1, 0, handle, NULL)
FORWARD(2000, cuLaunch, BARE(1, 1, NULL), CUfunction function)
FORWARD(2000, cuLaunchGrid, BARE(x, y, NULL), CUfunction function, int x, int y)
FORWARD(2000, cuLaunchGridAsync, BARE(x, y, handle), CUfunction function, int x, int y, CUstream handle)

// The real denoiser, through the function table of OptiX's ABI 87, which drivers from 535 on provide.
#include "workloads/optix/session.h"

#include <dlfcn.h>
#include <unistd.h>

enum { ABI = 87, SLOTS = 48, MODEL_HDR = 0x2323 };
enum { OPTIX_OUT_OF_MEMORY = 7807, OPTIX_CUDA_ERROR = 7900, OPTIX_INTERNAL_ERROR = 7990, OPTIX_UNKNOWN_ERROR = 7999 };

#define WEIGHTS_FILE "/usr/share/nvidia/nvoptix.bin"

struct context_options {
  void *log, *log_data;
  int log_level;
  unsigned validation;
};

struct denoiser_options {
  unsigned guided_by_albedo, guided_by_normals, alpha_mode;
};

struct denoiser_sizes {
  size_t state_bytes, tiled_scratch_bytes, scratch_bytes;
  unsigned overlap_pixels;
  size_t unused[3];
};

static struct table {
  void *slots_0_to_1[2];
  int (*context_create)(CUcontext cuda_context, const struct context_options *options, void **context);
  int (*context_destroy)(void *context);
  void *slots_4_to_39[36];
  int (*create)(void *context, int model, const struct denoiser_options *options, void **denoiser);
  int (*destroy)(void *denoiser);
  int (*measure)(void *denoiser, unsigned width, unsigned height, struct denoiser_sizes *sizes);
  int (*set_up)(void *denoiser, CUstream stream, unsigned width, unsigned height, CUdeviceptr state, size_t state_bytes,
                CUdeviceptr scratch, size_t scratch_bytes);
  void *slots_44_to_47[4];
} optix;

_Static_assert(sizeof optix == SLOTS * sizeof(void *), "the driver checks the table's size");

bool denoiser_load(void) {
  void *library = dlopen("libnvoptix.so.1", RTLD_NOW);
  if (!library)
    return session_end(VERDICT_UNAVAILABLE, "no OptiX (%s). In a container, add graphics to NVIDIA_DRIVER_CAPABILITIES",
                       dlerror());
  int (*query)(int abi, unsigned option_count, void *keys, void *values, void *table, size_t bytes) =
      dlsym(library, "optixQueryFunctionTable");
  int status = query ? query(ABI, 0, NULL, NULL, &optix, sizeof optix) : -1;
  return status == 0 ||
         session_end(VERDICT_UNAVAILABLE, "this OptiX has no ABI %d (error %d). Use driver 535 or later", ABI, status);
}

static bool check(const struct frame *frame, const char *call, int status) {
  if (status == 0) return true;
  // Nothing promises that an allocation which fails deep inside OptiX comes out under its own code.
  bool vague = status == OPTIX_CUDA_ERROR || status == OPTIX_INTERNAL_ERROR || status == OPTIX_UNKNOWN_ERROR;
  if (status == OPTIX_OUT_OF_MEMORY || (vague && frame->near_limit)) return session_refused();
  if (vague && access(WEIGHTS_FILE, R_OK) != 0)
    return session_end(VERDICT_UNAVAILABLE, "%s gave error %d, and " WEIGHTS_FILE " is missing. Mount it from the host",
                       call, status);
  return session_end(VERDICT_FAIL, "%s gave error %d", call, status);
}

static bool set_up(const struct frame *frame, void *denoiser, struct block *state, struct block *scratch) {
  struct denoiser_sizes sizes = {0};
  return check(frame, "optixDenoiserComputeMemoryResources",
               optix.measure(denoiser, frame->width, frame->height, &sizes)) &&
         session_allocate(state, sizes.state_bytes) && session_allocate(scratch, sizes.scratch_bytes) &&
         check(frame, "optixDenoiserSetup",
               optix.set_up(denoiser, frame->stream, frame->width, frame->height, state->address, state->bytes,
                            scratch->address, scratch->bytes)) &&
         session_check("cuStreamSynchronize", cu.cuStreamSynchronize(frame->stream));
}

bool denoiser_run(const struct frame *frame) {
  void *context, *denoiser;
  if (!check(frame, "optixDeviceContextCreate",
             optix.context_create(session.context, &(struct context_options){0}, &context)))
    return false;

  bool done = false;
  if (check(frame, "optixDenoiserCreate",
            optix.create(context, MODEL_HDR, &(struct denoiser_options){.guided_by_albedo = 1}, &denoiser))) {
    struct block state = {0}, scratch = {0};
    done = set_up(frame, denoiser, &state, &scratch);
    check(frame, "optixDenoiserDestroy", optix.destroy(denoiser));
    session_free(&scratch);
    session_free(&state);
  }
  check(frame, "optixDeviceContextDestroy", optix.context_destroy(context));
  return done;
}

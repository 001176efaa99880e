// A scene that grows until memory is refused, gives half of it back, grows again, and is torn down; round after round.
#include "workloads/common/random.h"
#include "workloads/optix/pressure.h"
#include "workloads/rtx/rtx.h"

enum { MOST_OBJECTS = 1024, STEPS_PER_ROUND = 3 };

// How far the figures may stray through page rounding and what a driver takes for itself meanwhile.
#define SLACK_BYTES (8 * MiB)

static struct {
  unsigned short random[3];
  bool has_cuda;
  uint64_t largest_bytes;
  struct resource staging;
  unsigned count;
  struct resource objects[MOST_OBJECTS][2]; // the second part is a top level, which must go first
} scene;

// By CUDA's figures, else by the heap's. False if there are neither.
static bool reported_free(uint64_t *bytes) {
  struct heap_figures heap = gpu_heap(&gpu.chosen);
  *bytes = scene.has_cuda ? cuda_free_bytes() : minus(heap.budget, heap.usage);
  return scene.has_cuda || gpu.chosen.has_budget;
}

static bool add_plain(uint64_t bytes) {
  if (scene.count == MOST_OBJECTS) finish(VERDICT_FAIL, "%d objects were made and none was refused", MOST_OBJECTS);
  if (!buffer_make(scene.objects[scene.count], bytes, VK_BUFFER_USAGE_STORAGE_BUFFER_BIT, ON_CARD)) return false;
  scene.count++;
  return true;
}

static bool add_object(void) {
  uint64_t bytes = (1 + nrand48(scene.random) % (scene.largest_bytes / (4 * KiB))) * 4 * KiB;
  struct resource *object = scene.objects[scene.count];
  // In turn, so that even the smallest scene has each kind.
  unsigned kind = scene.count < MOST_OBJECTS ? scene.count % 4 : 3;
  bool made;
  if (kind == 0)
    made = target_make(object, bytes, nrand48(scene.random), &scene.staging);
  else if (kind == 1 && gpu.chosen.has_ray_tracing)
    made = structures_make(object, scene.random, &scene.staging);
  else if (kind == 2 && scene.has_cuda && gpu.chosen.has_export)
    made = shared_make(object, bytes);
  else
    return add_plain(bytes);
  scene.count += made;
  return made;
}

static void shrink_to(uint64_t bytes) {
  while (scene.count && counts.held_bytes > bytes) {
    struct resource *object = scene.objects[nrand48(scene.random) % scene.count];
    struct resource *last = scene.objects[--scene.count];
    for (int part = 1; part >= 0; part--) {
      resource_release(&object[part]);
      object[part] = last[part];
      last[part] = (struct resource){0};
    }
  }
}

// A refusal must be true by the figures on show, and CUDA must find the card as full as Vulkan did.
static void grow_until_refused(void) {
  while (add_object()) continue;
  uint64_t refused = refused_bytes, free_bytes;
  // A neighbour may have freed memory since, so a refusal is false only if it comes again.
  if (reported_free(&free_bytes) && free_bytes > refused + SLACK_BYTES && !add_plain(refused))
    finish(VERDICT_FAIL, "%llu MiB was refused with %llu MiB shown as free", in_mib(refused), in_mib(free_bytes));
  uint64_t too_much = limit_bytes - counts.held_bytes + 2 * MiB;
  if (scene.has_cuda && cuda_can_allocate(too_much))
    finish(VERDICT_FAIL, "CUDA was given %llu MiB while Vulkan held %llu MiB of a limit of %llu MiB", in_mib(too_much),
           in_mib(counts.held_bytes), in_mib(limit_bytes));
}

static void check_shared_counts_once(void) {
  uint64_t bytes = round_up(scene.largest_bytes, 2 * MiB), before = cuda_free_bytes();
  struct resource shared;
  if (!shared_make(&shared, bytes)) finish(VERDICT_FAIL, "the limit has no room for a scene: raise it");
  uint64_t cost = minus(before, cuda_free_bytes());
  if (cost >= 2 * bytes && bytes >= SLACK_BYTES)
    finish(VERDICT_FAIL, "a shared buffer of %llu MiB cost %llu MiB", in_mib(bytes), in_mib(cost));
  resource_release(&shared);
}

// The denoisers fill whatever room the scene has left.
static void denoise(const struct scene_options *options) {
  struct optix_options run = {.replay = options->denoiser == DENOISER_REPLAY,
                              .limit_bytes = limit_bytes,
                              .seed = nrand48(scene.random),
                              .threads = 4,
                              .rounds = 2};
  struct optix_result result = optix_pressure(&run);
  counts.refusals += result.refusals;
  counts.denoisers += result.denoisers;
  counts.peak_bytes = max64(counts.peak_bytes, counts.held_bytes + result.peak_bytes);
  if (result.verdict != VERDICT_PASS) finish(result.verdict, "%s", result.reason);
  if (counts.peak_bytes > limit_bytes)
    finish(VERDICT_FAIL, "the denoisers were given %llu MiB while Vulkan held %llu MiB of a limit of %llu MiB",
           in_mib(result.peak_bytes), in_mib(counts.held_bytes), in_mib(limit_bytes));
}

static void print_note(const char *text) {
  fputs("{\"event\":\"note\",\"text\":", stdout);
  print_string(text);
  puts("}");
}

static void set_up(const struct scene_options *options) {
  seed_rand48(scene.random, options->seed);
  scene.largest_bytes = min64(max64(limit_bytes / 16, MiB), 1024 * MiB);
  scene.has_cuda = cuda_open();
  if (!gpu.chosen.has_ray_tracing) print_note("the device has no acceleration structures, so plain buffers stand in");
  if (!scene.has_cuda || !gpu.chosen.has_export)
    print_note("CUDA can't share this device's memory, so no buffer is shared");
  if (!buffer_make(&scene.staging, STAGING_BYTES, staging_usage(), HOST_VISIBLE))
    finish(VERDICT_FAIL, "the limit has no room for a scene: raise it");
  if (scene.has_cuda && gpu.chosen.has_export) check_shared_counts_once();
}

void run_scene(const struct scene_options *options) {
  set_up(options);
  uint64_t first_fill = 0;
  unsigned steps = 0;
  for (uint32_t round = 0; round < options->rounds; round++) {
    grow_until_refused();
    uint64_t fill = counts.held_bytes;
    if (!round) first_fill = fill;
    if (fill + 2 * scene.largest_bytes + SLACK_BYTES < first_fill)
      finish(VERDICT_FAIL, "freed memory did not come back: the first scene had %llu MiB, a later one %llu MiB",
             in_mib(first_fill), in_mib(fill));
    print_progress(++steps, options->rounds * STEPS_PER_ROUND);

    shrink_to(fill / 2);
    if (options->denoiser != DENOISER_NONE) denoise(options);
    if (!add_plain(fill / 64 + 1))
      finish(VERDICT_FAIL, "memory was still refused after half of the scene had been freed");
    grow_until_refused();
    print_progress(++steps, options->rounds * STEPS_PER_ROUND);

    shrink_to(0);
    print_progress(++steps, options->rounds * STEPS_PER_ROUND);
  }
  resource_release(&scene.staging);
  if (scene.has_cuda) cuda_close();
}

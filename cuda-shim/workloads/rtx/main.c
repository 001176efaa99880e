// The Vulkan workload behind `vgpu-ctl repro rtx`, `doctor` and `bench`.
#include "workloads/common/options.h"
#include "workloads/rtx/rtx.h"

#include <stdarg.h>
#include <stdlib.h>

static const char USAGE[] = "usage: rtx run [device=UUID] [limit=BYTES] [seed=N] [rounds=N] [denoiser=replay|optix]\n"
                            "       rtx probe [device=UUID] [limit=BYTES]\n"
                            "       rtx cost|submit [device=UUID]\n"
                            "       rtx list";

enum mode { RUN, PROBE, COST, SUBMIT, LIST, MODES };
static const char *const MODE_NAMES[MODES] = {"run", "probe", "cost", "submit", "list"};
static const char *const DENOISER_NAMES[] = {[DENOISER_REPLAY] = "replay", [DENOISER_OPTIX] = "optix"};

struct counts counts;

void finish(enum verdict verdict, const char *format, ...) {
  char reason[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  begin_result(verdict, reason, counts.peak_bytes, counts.refusals);
  printf(",\"targets\":%u,\"structures\":%u,\"shared\":%u,\"denoisers\":%u}\n", counts.targets, counts.structures,
         counts.shared, counts.denoisers);
  exit(verdict);
}

int main(int count, char **arguments) {
  enum mode mode = count > 1 ? find_word(arguments[1], MODE_NAMES, MODES) : MODES;
  if (mode == MODES) quit(2, "%s", USAGE);
  options_read(arguments + 2, "device limit seed rounds denoiser");
  const char *device = option_text("device", NULL), *denoiser = option_text("denoiser", NULL);
  struct scene_options scene = {
      .seed = option_within("seed", 0, 0, UINT32_MAX),
      .rounds = option_within("rounds", 3, 1, 1000000000),
      .denoiser = denoiser ? find_word(denoiser, DENOISER_NAMES, COUNT(DENOISER_NAMES)) : DENOISER_NONE,
  };
  limit_bytes = option_within("limit", 0, 0, INT64_MAX);
  struct uuid uuid;
  if ((denoiser && scene.denoiser == DENOISER_NONE) || (device && !uuid_parse(device, &uuid))) quit(2, "%s", USAGE);

  setvbuf(stdout, NULL, _IOLBF, 0);
  if (mode == SUBMIT) keep_to_one_cpu();
  gpu_load();
  if (mode == LIST) {
    gpu_list();
  } else {
    gpu_choose(device ? &uuid : NULL);
    if (!limit_bytes) limit_bytes = gpu_heap(&gpu.chosen).size;
    gpu_open();
  }
  if (mode == RUN) run_scene(&scene);
  if (mode == PROBE) run_probe();
  if (mode == COST) run_cost();
  if (mode == SUBMIT) run_submit_cost();
  gpu_close();
  finish(VERDICT_PASS, "%s", "");
}

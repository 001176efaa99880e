// The Vulkan workload behind `vgpu-ctl repro rtx`, `doctor` and `bench`.
#include "settings/text.h"
#include "workloads/rtx/modes.h"
#include "workloads/rtx/resources.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

static _Noreturn void usage(void) {
  fputs("usage: rtx run [--device UUID] [--limit BYTES] [--seed N] [--rounds N] [--denoiser replay|optix]\n"
        "       rtx probe [--device UUID] [--limit BYTES]\n"
        "       rtx cost [--device UUID] [--pairs N]\n"
        "       rtx list\n",
        stderr);
  exit(2);
}

static uint64_t number_within(uint64_t least, uint64_t most) {
  struct text text = text_value(optarg);
  uint64_t value = text_empty(text) ? UINT64_MAX : text_number(&text);
  if (!text_empty(text) || value < least || value > most) usage();
  return value;
}

static enum denoiser denoiser_named(const char *name) {
  if (!strcmp(name, "replay")) return DENOISER_REPLAY;
  if (!strcmp(name, "optix")) return DENOISER_OPTIX;
  usage();
}

int main(int argc, char **argv) {
  static const struct option names[] = {{"device", required_argument, NULL, 'd'},
                                        {"limit", required_argument, NULL, 'l'},
                                        {"seed", required_argument, NULL, 's'},
                                        {"rounds", required_argument, NULL, 'r'},
                                        {"denoiser", required_argument, NULL, 'n'},
                                        {"pairs", required_argument, NULL, 'p'},
                                        {0}};
  struct scene_options scene = {.rounds = 3};
  struct uuid uuid, *device = NULL;
  uint32_t pairs = 2000;
  for (int option; (option = getopt_long(argc, argv, "", names, NULL)) != -1;) {
    if (option == 'd' && uuid_parse(optarg, &uuid)) {
      device = &uuid;
      continue;
    }
    switch (option) {
    case 'l': limit_bytes = number_within(0, INT64_MAX); break;
    case 's': scene.seed = number_within(0, UINT32_MAX); break;
    case 'r': scene.rounds = number_within(1, 1000000000); break;
    case 'n': scene.denoiser = denoiser_named(optarg); break;
    case 'p': pairs = number_within(1, UINT32_MAX); break;
    default: usage();
    }
  }
  const char *mode = optind == argc - 1 ? argv[optind] : "";
  if (strcmp(mode, "run") && strcmp(mode, "probe") && strcmp(mode, "cost") && strcmp(mode, "list")) usage();

  setvbuf(stdout, NULL, _IOLBF, 0);
  gpu_load();
  if (!strcmp(mode, "list")) {
    gpu_list();
  } else {
    gpu_choose(device);
    if (!limit_bytes) limit_bytes = gpu_heap(&gpu.chosen).size;
    if (!gpu_open()) finish(VERDICT_FAIL, "the limit has no room for a Vulkan device: raise it");
  }
  if (!strcmp(mode, "run")) run_scene(&scene);
  if (!strcmp(mode, "probe")) run_probe();
  if (!strcmp(mode, "cost")) run_cost(pairs);
  gpu_close();
  finish(VERDICT_PASS, "%s", "");
}

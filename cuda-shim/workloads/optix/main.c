// The workload behind `vgpu-ctl repro optix`. It writes one JSON object a line, the result last.
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "workloads/optix/pressure.h"

static void print_device(const unsigned char uuid[16]) {
  printf("{\"event\":\"device\",\"uuid\":\"GPU");
  for (int i = 0; i < 16; i++) printf("%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
  printf("\"}\n");
}

static void print_progress(unsigned done, unsigned total) {
  printf("{\"event\":\"progress\",\"done\":%u,\"total\":%u}\n", done, total);
}

static void print_result(struct optix_result *result) {
  // The reason may quote the dynamic loader, and so a path.
  for (char *c = result->reason; *c; c++)
    if (*c == '"' || *c == '\\' || (unsigned char)*c < ' ') *c = '?';
  const char *verdict = result->verdict == OPTIX_PASS ? "pass" : result->verdict == OPTIX_FAIL ? "fail" : "unavailable";
  printf("{\"event\":\"result\",\"verdict\":\"%s\",\"reason\":\"%s\",\"peakBytes\":%" PRIu64
         ",\"refusals\":%u,\"denoisers\":%u}\n",
         verdict, result->reason, result->peak_bytes, result->refusals, result->denoisers);
}

static _Noreturn void usage(void) {
  fputs("usage: optix [--replay] [--limit BYTES] [--seed N] [--threads N] [--rounds N]\n", stderr);
  exit(2);
}

static uint64_t number(uint64_t most) {
  char *end;
  uint64_t value = strtoull(optarg, &end, 10);
  if (*optarg < '0' || *optarg > '9' || *end || value > most) usage();
  return value;
}

int main(int argc, char **argv) {
  static const struct option names[] = {
      {"replay", no_argument, NULL, 'p'},       {"limit", required_argument, NULL, 'l'},
      {"seed", required_argument, NULL, 's'},   {"threads", required_argument, NULL, 't'},
      {"rounds", required_argument, NULL, 'r'}, {0}};
  struct optix_options options = {.threads = 8, .rounds = 8, .on_device = print_device, .on_progress = print_progress};
  for (int option; (option = getopt_long(argc, argv, "", names, NULL)) != -1;) {
    switch (option) {
    case 'p': options.replay = true; break;
    case 'l': options.limit_bytes = number(INT64_MAX); break;
    case 's': options.seed = number(UINT32_MAX); break;
    case 't': options.threads = number(OPTIX_THREADS_MAX); break;
    case 'r': options.rounds = number(UINT32_MAX); break;
    default: usage();
    }
  }
  if (optind < argc) usage();

  setvbuf(stdout, NULL, _IOLBF, 0);
  struct optix_result result;
  optix_pressure(&options, &result);
  print_result(&result);
  return result.verdict;
}

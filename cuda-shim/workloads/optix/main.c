// The workload behind `vgpu-ctl repro optix`. It writes one JSON object a line, the result last.
#include "workloads/common/options.h"
#include "workloads/optix/pressure.h"

static const char USAGE[] = "usage: optix [--replay] [--limit BYTES] [--seed N] [--threads N] [--rounds N]";

int main(int count, char **arguments) {
  const struct option flags[] = {SWITCH("replay"), FLAG("limit"), FLAG("seed"), FLAG("threads"), FLAG("rounds"), {0}};
  if (*options_read_flags(count, arguments, flags, USAGE)) quit(2, "%s", USAGE);
  struct optix_options options = {
      .replay = option_text("replay", NULL) != NULL,
      .limit_bytes = option_within("limit", 0, 0, INT64_MAX),
      .seed = option_within("seed", 0, 0, UINT32_MAX),
      .threads = option_within("threads", 8, 0, OPTIX_THREADS_MAX),
      .rounds = option_within("rounds", 8, 0, UINT32_MAX),
      .prints_events = true,
  };

  setvbuf(stdout, NULL, _IOLBF, 0);
  struct optix_result result = optix_pressure(&options);
  begin_result(result.verdict, result.reason, result.peak_bytes, result.refusals);
  printf(",\"denoisers\":%u}\n", result.denoisers);
  return result.verdict;
}

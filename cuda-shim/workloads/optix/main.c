// The workload behind `vgpu-ctl repro optix`. It writes one JSON object a line, the result last.
//   optix [replay=1] [limit=BYTES] [seed=N] [threads=N] [rounds=N]
#include "workloads/common/options.h"
#include "workloads/optix/pressure.h"

int main(int count, char **arguments) {
  options_read(arguments + (count > 0), "replay limit seed threads rounds");
  struct optix_options options = {
      .replay = option("replay", 0),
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

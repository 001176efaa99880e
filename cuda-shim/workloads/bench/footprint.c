// What a shim costs outside its calls: at the start of a process, while it is idle, and in host memory.
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "workloads/bench/bench.h"

enum { STARTS = 41 };

static double ns_of(struct timeval time) { return (double)time.tv_sec * 1e9 + (double)time.tv_usec * 1e3; }

// From the spawn to the exit of a process that never uses a GPU, with the parent's part.
void job_start(void) {
  double cpu[STARTS], wall[STARTS];
  for (size_t i = 0; i < STARTS; i++) {
    char *arguments[] = {"bench", "nothing", NULL};
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), wall_ns = now_ns();
    pid_t pid;
    int status;
    struct rusage usage;
    MUST(posix_spawn(&pid, "/proc/self/exe", NULL, NULL, arguments, environ));
    MUST(wait4(pid, &status, 0, &usage) != pid);
    MUST(status);
    wall[i] = (double)(now_ns() - wall_ns);
    cpu[i] = (double)(clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns) + ns_of(usage.ru_utime) + ns_of(usage.ru_stime);
  }
  printf("{\"cpuNs\":%.0f,\"wallNs\":%.0f,\"p99Ns\":%.0f", quantile(cpu, STARTS, 0.5), quantile(wall, STARTS, 0.5),
         quantile(wall, STARTS, 0.99));
  driver_start();
  end_with_limit_check();
}

static void run_one_kernel(void) {
  driver_start();
  struct kernel nothing = kernel_named("nothing", 1, 0);
  MUST(kernel_launch(&nothing, LAUNCH_PLAIN, false, NULL));
  MUST(cu.cuCtxSynchronize());
}

// From loading the driver to the end of the first kernel.
void job_first(void) {
  uint64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID), wall_ns = now_ns();
  run_one_kernel();
  printf("{\"cpuNs\":%.0f,\"wallNs\":%.0f", (double)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns),
         (double)(now_ns() - wall_ns));
  end_with_limit_check();
}

void job_idle(void) {
  add_idle_processes(option("idle", 0));
  run_one_kernel();
  allocate_live_blocks(1, NULL);
  sleep_ns(50 * MILLISECOND);
  uint64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID), wall_ns = now_ns();
  sleep_ns(option("budget-us", 1000000) * 1000);
  cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns;
  printf("{\"percent\":%.4f", 100.0 * (double)cpu_ns / (double)(now_ns() - wall_ns));
  end_with_limit_check();
}

// By walking the page tables: /proc/self/status gives only an estimate.
static double resident_bytes(void) {
  FILE *file = fopen("/proc/self/smaps", "r");
  if (!file) quit(1, "/proc/self/smaps can't be read");
  double bytes = 0, kib;
  for (char line[512]; fgets(line, sizeof line, file);)
    if (sscanf(line, "Rss: %lf", &kib) == 1) bytes += kib * KiB;
  fclose(file);
  return bytes;
}

void job_memory(void) {
  run_one_kernel();
  allocate_live_blocks(1, NULL);
  uint64_t count = option("live", 0);
  double bytes = resident_bytes();
  allocate_live_blocks(count, NULL);
  printf("{\"bytes\":%.0f,\"bytesEach\":%.2f", bytes, count ? (resident_bytes() - bytes) / (double)count : 0);
  end_with_limit_check();
}

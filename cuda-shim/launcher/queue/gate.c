// Each arrival takes the next number, and locks the byte of that number. It goes once the one that is as many places
// ahead as there are lanes has ended. So the order is kept, and an end wakes one process.
#include "launcher/queue/gate.h"
#include "base/clock.h"
#include "launcher/supervise.h"
#include "ledger/liveness.h"
#include "settings/site.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { MOST_LANES = 8, MOST_TRIES = 4096 };

// The file's words. They are hints: the locks decide.
enum { LAST_TAKEN, LAST_PASSED };

static uint32_t read_word(int fd, off_t which) {
  uint32_t word = 0;
  (void)!pread(fd, &word, sizeof word, which * sizeof word);
  return word;
}

static void write_word(int fd, off_t which, uint32_t word) {
  (void)!pwrite(fd, &word, sizeof word, which * sizeof word);
}

static int open_gate(void) {
  const char *home = getenv("VGPU_HOME");
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/vgpu-%u.gate", home && *home ? home : "/dev/shm", machine_user());
  int fd = open(path, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK, 0600);
  struct stat file;
  if (fd < 0 || (!fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_uid == geteuid())) return fd;
  return close(fd), -1;
}

static unsigned count_lanes(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? MOST_LANES : min64(CPU_COUNT(&cores) + 1, MOST_LANES);
}

static void interrupt(int number) { (void)number; }

// The one ahead may be stopped. So this goes anyway if the other lanes have passed it, or if none moves.
static void wait_for_turn(int fd, uint32_t own) {
  unsigned lanes = count_lanes();
  sigset_t alarms = signal_set_of(SIGALRM), mask;
  struct sigaction before;
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, &before);
  sigprocmask(SIG_UNBLOCK, &alarms, &mask);
  for (uint32_t passed = read_word(fd, LAST_PASSED), earlier = ~passed; passed != earlier;) {
    int32_t ahead = own - passed;
    alarm(1 + (ahead > 0 ? min64(ahead, MOST_TRIES) / lanes : 0));
    struct flock turn = {.l_type = F_RDLCK, .l_start = own - lanes, .l_len = 1};
    if (!fcntl(fd, F_OFD_SETLKW, &turn) || errno != EINTR) break;
    earlier = passed;
    passed = read_word(fd, LAST_PASSED);
    if ((int32_t)(own - passed) < 0) break;
  }
  alarm(0);
  byte_lock(fd, own - lanes, F_UNLCK);
  sigprocmask(SIG_SETMASK, &mask, NULL);
  sigaction(SIGALRM, &before, NULL);
}

void gate_pass(void) {
  char arrival[32];
  uint64_t microseconds = clock_ns(CLOCK_REALTIME) / MICROSECOND;
  snprintf(arrival, sizeof arrival, "%" PRIu64 ".%03" PRIu64, microseconds / 1000, microseconds % 1000);
  setenv("VGPU_ARRIVAL_MS", arrival, true);
  signal(SIGXFSZ, SIG_IGN); // as Node does
  int fd = open_gate();
  if (fd < 0) return;
  uint32_t own = read_word(fd, LAST_TAKEN);
  for (unsigned tries = 0; !byte_lock(fd, ++own, F_WRLCK); tries++)
    if (errno != EAGAIN || tries == MOST_TRIES) return;
  write_word(fd, LAST_TAKEN, own);
  wait_for_turn(fd, own);
  if ((int32_t)(own - read_word(fd, LAST_PASSED)) > 0) write_word(fd, LAST_PASSED, own);
}

// Making and opening the state file, and the few system services that its users share.
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifndef F_OFD_GETLK // glibc 2.17 predates them
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

#define MAGIC (UINT64_C(0x76677073696d0002) ^ sizeof(struct machine))

// Each lock is a span of the file. Readers share its first byte, and each writer takes one of the rest.
enum { LOCK_SPAN = 65536 };

struct machine *machine;
static char path[PATH_MAX], chosen[PATH_MAX];

static bool report_unusable(const char *reason) {
  fprintf(stderr, "vgpu simulator: cannot use %s: %s. Set VGPU_SIM_STATE to a new file in a writable folder.\n",
          *path ? path : "a state file", reason);
  return false;
}

void machine_choose(const char *state_path) { snprintf(chosen, sizeof chosen, "%s", state_path); }

static bool find_path(void) {
  const char *given = *chosen ? chosen : getenv("VGPU_SIM_STATE");
  if (!given || !*given) return report_unusable("none is named");
  if (!realpath(given, path)) snprintf(path, sizeof path, "%s", given);
  return true;
}

static struct machine *map(int fd) {
  void *address = mmap(NULL, sizeof(struct machine), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  if (address == MAP_FAILED) return NULL;
  madvise(address, sizeof(struct machine), MADV_RANDOM); // reading ahead would fill the file's holes
  return address;
}

#define DEFAULT(name, field, value, ...) .field = value,
static void set_defaults(struct machine *fresh) {
  fresh->magic = MAGIC;
  fresh->card_count = 1;
  fresh->knobs = (struct machine_knobs){MACHINE_KNOBS(DEFAULT)};
  for (unsigned index = 0; index < CARDS; index++) {
    struct card *card = &fresh->cards[index];
    card->bytes = 24 * GIB;
    memcpy(card->uuid, "\x51\x3d\x00\x00\x00\x00\x40\x00\x80\x00\x00\x00\x00\x00\x00\x00", sizeof card->uuid);
    card->uuid[3] = card->uuid[15] = index;
    card->knobs = (struct card_knobs){CARD_KNOBS(DEFAULT)};
    card->reset_ns = now_ns() - 3600000 * MS;
  }
}

// The file appears whole or not at all. Fails quietly, with errno EEXIST, if there is one.
bool machine_create(bool (*fill)(struct machine *fresh, void *argument), void *argument) {
  if (!find_path()) return false;
  char draft[PATH_MAX + 8];
  snprintf(draft, sizeof draft, "%s.XXXXXX", path);
  int fd = mkostemp(draft, O_CLOEXEC);
  if (fd < 0) return report_unusable(strerror(errno));
  struct machine *fresh = fchmod(fd, 0666) || ftruncate(fd, sizeof *fresh) ? NULL : map(fd);
  int error = errno;
  if (fresh) {
    set_defaults(fresh);
    error = fill && !fill(fresh, argument) ? EINVAL : link(draft, path) ? errno : 0;
    munmap(fresh, sizeof *fresh);
  }
  unlink(draft);
  close(fd);
  if (error && error != EEXIST && error != EINVAL) report_unusable(strerror(error));
  errno = error;
  return !error;
}

bool machine_open(void) {
  if (machine) return true;
  if (!find_path()) return false;
  if (access(path, F_OK) && !machine_create(NULL, NULL) && errno != EEXIST) return false;
  find_path(); // now that it exists, make it absolute
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return report_unusable(strerror(errno));
  struct stat status;
  struct machine *found = fstat(fd, &status) || status.st_size != sizeof *found ? NULL : map(fd);
  close(fd);
  if (found && found->magic == MAGIC) {
    machine = found;
    return true;
  }
  if (found) munmap(found, sizeof *found);
  return report_unusable("it is not a machine of this version");
}

int machine_lock_byte(uint64_t byte, bool readable) {
  int fd = open(path, (readable ? O_RDWR : O_WRONLY) | O_CLOEXEC);
  if (fd < 0) return -1;
  for (unsigned place = readable ? 0 : 1, end = readable ? 1 : LOCK_SPAN; place < end; place++) {
    struct flock lock = {.l_type = readable ? F_RDLCK : F_WRLCK, .l_start = byte * LOCK_SPAN + place, .l_len = 1};
    if (!fcntl(fd, F_OFD_SETLK, &lock)) return fd;
  }
  close(fd);
  return -1;
}

// A mapping keeps the lock without a descriptor that the application might close.
void *machine_hold_byte(uint64_t byte, bool inherited) {
  int fd = machine_lock_byte(byte, true);
  if (fd < 0) return NULL;
  void *hold = mmap(NULL, 1, PROT_NONE, MAP_SHARED, fd, 0);
  close(fd);
  if (hold == MAP_FAILED) return NULL;
  if (!inherited) madvise(hold, 1, MADV_DONTFORK);
  return hold;
}

void machine_drop_byte(void *hold) {
  if (hold) munmap(hold, 1);
}

bool machine_byte_is_locked(uint64_t byte) {
  int fd = open(path, O_RDWR | O_CLOEXEC);
  if (fd < 0) return true;
  struct flock lock = {.l_type = F_WRLCK, .l_start = byte * LOCK_SPAN, .l_len = LOCK_SPAN};
  fcntl(fd, F_OFD_GETLK, &lock);
  close(fd);
  return lock.l_type != F_UNLCK;
}

static struct timespec timespec_of(uint64_t ns) { return (struct timespec){ns / (1000 * MS), ns % (1000 * MS)}; }

void machine_changed(void) {
  machine->changes++;
  syscall(SYS_futex, &machine->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void machine_await_change(uint32_t seen, uint64_t timeout_ns) {
  struct timespec timeout = timespec_of(timeout_ns);
  syscall(SYS_futex, &machine->changes, FUTEX_WAIT, seen, &timeout, NULL, 0);
}

void uuid_text(const uint8_t uuid[16], char text[UUID_TEXT]) {
  text = stpcpy(text, "GPU");
  for (unsigned i = 0; i < 16; i++) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *text++ = '-';
    // Not sprintf: shims ask for a UUID within calls that the benchmark times.
    *text++ = "0123456789abcdef"[uuid[i] >> 4];
    *text++ = "0123456789abcdef"[uuid[i] & 15];
  }
  *text = 0;
}

uint64_t pid_namespace(void) {
  struct stat status;
  return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}

uint64_t start_ticks(const char *name) {
  char text[1024];
  snprintf(text, sizeof text, "/proc/%s/stat", name);
  int fd = open(text, O_RDONLY | O_CLOEXEC);
  ssize_t bytes = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
  if (fd >= 0) close(fd);
  text[bytes > 0 ? bytes : 0] = 0;
  const char *at = strrchr(text, ')'); // the end of field 2
  for (unsigned field = 2; at && field < 22; field++) at = strchr(at + 1, ' ');
  return at ? strtoull(at, NULL, 10) : 0;
}

// A card has one clock, whatever time namespace a process is in.
static int64_t namespace_offset_ns;
__attribute__((constructor)) static void read_namespace_offset(void) {
  long long seconds = 0, nanoseconds = 0;
  FILE *offsets = fopen("/proc/self/timens_offsets", "re");
  if (!offsets) return;
  if (fscanf(offsets, "monotonic %lld %lld", &seconds, &nanoseconds) == 2)
    namespace_offset_ns = seconds * 1000 * (int64_t)MS + nanoseconds;
  fclose(offsets);
}

uint64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000 * MS + now.tv_nsec - namespace_offset_ns;
}

void sleep_ns(uint64_t duration_ns) {
  struct timespec left = timespec_of(duration_ns);
  if (!duration_ns) return;
  while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) continue;
}

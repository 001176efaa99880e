// Starting and stopping NVML, and the handles that a process has open.
#include "library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <sys/time.h>

struct nvmlDevice_st {
  void *hold; // blocks a reset of the card
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint users;
static atomic_bool attached;
static struct nvmlDevice_st devices[CARDS];

static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }
__attribute__((constructor)) static void guard_forks(void) { pthread_atfork(lock, unlock, unlock); }

nvmlReturn_t library_ready(void) { return users ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED; }

unsigned card_count(void) { return attached ? machine->card_count : 0; }

nvmlReturn_t library_health(void) {
  for (;;) {
    uint32_t changes = machine->changes;
    switch (machine->knobs.nvml) {
    case NVML_FAILING: return NVML_ERROR_UNKNOWN;
    case NVML_NOT_LOADED: return NVML_ERROR_DRIVER_NOT_LOADED;
    case NVML_HUNG: machine_await_change(changes, 60000 * MS); break;
    default: return NVML_SUCCESS;
    }
  }
}

// Not NVIDIA's. It is for a caller whose environment is not its own to change.
EXPORT void vgpu_simulator_choose(const char *state_path) {
  lock();
  machine_choose(state_path);
  unlock();
}

static nvmlReturn_t open_machine(void) {
  lock();
  bool opened = machine_open();
  unlock();
  return opened ? NVML_SUCCESS : NVML_ERROR_DRIVER_NOT_LOADED;
}

// The real library does this too, and so re-enters whatever has interposed dlsym.
static void look_up_cuda(void) {
  static const char *const names[] = {"cuDriverGetVersion", "cuInit", "cuGetProcAddress", "cuMemGetInfo_v2"};
  void *cuda = dlopen("libcuda.so.1", RTLD_LAZY);
  for (unsigned i = 0; cuda && i < LENGTH(names); i++) {
    void *volatile found = dlsym(cuda, names[i]);
    (void)found;
  }
  if (cuda) dlclose(cuda);
  dlerror();
}

static void hold(unsigned card) {
  if (!devices[card].hold) devices[card].hold = machine_hold_byte(LOCK_CARDS + card, true);
}

// A plain start opens every card. Until there has been one, NVML knows of none.
static void start(unsigned flags) {
  lock();
  if (!(flags & NVML_INIT_FLAG_NO_ATTACH)) attached = true;
  for (unsigned card = 0; card < card_count(); card++)
    if (machine->cards[card].knobs.presence == PRESENT) hold(card);
  users++;
  unlock();
}

#define INIT(flags)                                                                                                    \
  TRY(open_machine());                                                                                                 \
  INJECT_FAULTS();                                                                                                     \
  TRY(library_health());                                                                                               \
  look_up_cuda();                                                                                                      \
  start(flags);                                                                                                        \
  return NVML_SUCCESS

TWICE(nvmlInit, _v2, INIT(0), void)
NVML(nvmlInitWithFlags, unsigned flags) { INIT(flags); }

// It closes the handles even if the driver is failing.
NVML(nvmlShutdown, void) {
  TRY(library_ready());
  INJECT_FAULTS();
  library_health();
  lock();
  if (users && --users == 0) {
    for (unsigned card = 0; card < CARDS; card++) machine_drop_byte(devices[card].hold);
    memset(devices, 0, sizeof devices);
    attached = false;
  }
  unlock();
  return NVML_SUCCESS;
}

nvmlDevice_t handle_of(unsigned card) { return &devices[card]; }

nvmlReturn_t card_of(nvmlDevice_t device, unsigned *card) {
  uintptr_t offset = (uintptr_t)device - (uintptr_t)devices;
  if (offset % sizeof *devices || offset / sizeof *devices >= card_count()) return NVML_ERROR_INVALID_ARGUMENT;
  *card = offset / sizeof *devices;
  return machine->cards[*card].knobs.presence == PRESENT ? NVML_SUCCESS : NVML_ERROR_GPU_IS_LOST;
}

nvmlReturn_t attach(unsigned card, nvmlDevice_t *device) {
  if (!device) return NVML_ERROR_INVALID_ARGUMENT;
  TRY(card_of(handle_of(card), &card));
  lock();
  hold(card);
  unlock();
  return ANSWER(device, handle_of(card));
}

nvmlReturn_t copy_text(char *to, unsigned length, const char *text) {
  if (!to) return NVML_ERROR_INVALID_ARGUMENT;
  if (strlen(text) >= length) return NVML_ERROR_INSUFFICIENT_SIZE;
  strcpy(to, text);
  return NVML_SUCCESS;
}

uint64_t wall_clock_us(void) {
  struct timeval now;
  gettimeofday(&now, NULL);
  return now.tv_sec * UINT64_C(1000000) + now.tv_usec;
}

NVML(nvmlSystemGetDriverVersion, char *version, unsigned length) {
  ENTER();
  return copy_text(version, length, "595.45.04");
}

TWICE(nvmlSystemGetCudaDriverVersion, _v2, ENTER(); return ANSWER(version, machine->knobs.cuda_version), int *version)

#define RESULT(name, code, description)                                                                                \
  case name: return description;

EXPORT const char *nvmlErrorString(nvmlReturn_t result) {
  switch (result) {
#include "results.def"
  default: return "Unknown Error";
  }
}

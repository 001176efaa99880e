#include "interpose/entries.h"
#include "base/log.h"
#include "driver/nvml.h"
#include "hooks/hooks.h"
#include "interpose/trampoline.h"
#include "quota/quota.h"

#include <errno.h>
#include <string.h>

// Code and not arrays, in these three: pointers in data would cost every process their relocations.
unsigned hooked_field(const char *name) {
  size_t length = strlen(name);
#define CUDA_HOOK(export, parameters)                                                                                  \
  if (length == sizeof #export - 1 && !memcmp(name, #export, sizeof #export - 1)) return FIELD(export);
#define NVML_HOOK CUDA_HOOK
#include "abi/calls.def"
  return NOT_HOOKED;
}

void *hook_at(unsigned field) {
  switch (field) {
#define CUDA_HOOK(export, parameters)                                                                                  \
  case FIELD(export):                                                                                                  \
    return (void *)export;
#define NVML_HOOK CUDA_HOOK
#include "abi/calls.def"
  default: return NULL;
  }
}

void *entry_for(const struct copy *copy, void *function) {
#define CUDA_HOOK(export, parameters)                                                                                  \
  if (function == (void *)LOAD(&copy->real.export)) return entry_at(copy, FIELD(export));
#define NVML_HOOK CUDA_HOOK
#include "abi/calls.def"
  return function;
}

// The entries lie end to end, a row for each copy but the first. Each puts its own number in a spare register.
#define ENTRY_BYTES 16
#define ROW 160
#define ROWS 7
_Static_assert(ROW >= DRIVER_FIELDS && ROWS == COPIES - 1, "every field of every later copy has an entry");
extern char vgpu_entries[ROWS * ROW * ENTRY_BYTES] HIDDEN;

#define QUOTED(text) #text
#define NUMBER(macro) QUOTED(macro)
#ifdef __x86_64__
#define ENTRY "mov $number, %r11d; jmp vgpu_enter\n"
#define PASS_NUMBER "mov %r11d, %edi\n"
#else
#define ENTRY "mov w17, #number; b vgpu_enter\n"
#define PASS_NUMBER "mov w0, w17\n"
#endif

// clang-format off
__asm__(TRAMPOLINE("vgpu_enter", PASS_NUMBER, "vgpu_route_entry")
        ".p2align 4\n"
        "vgpu_entries:\n"
        ".set number, 0\n"
        ".rept " NUMBER(ROWS) " * " NUMBER(ROW) "\n"
        LANDING ENTRY
        ".balign " NUMBER(ENTRY_BYTES) "\n"
        ".set number, number + 1\n"
        ".endr\n");
// clang-format on

void *entry_at(const struct copy *copy, unsigned field) {
  return copy->number ? vgpu_entries + ((copy->number - 1) * ROW + field) * ENTRY_BYTES : hook_at(field);
}

unsigned field_of_entry(const void *address) {
  uintptr_t offset = (uintptr_t)address - (uintptr_t)vgpu_entries;
  return offset < sizeof vgpu_entries ? offset / ENTRY_BYTES % ROW : NOT_HOOKED;
}

static CUresult refuse_second_driver(void) {
  log_line(LOG_ERROR, "the limit can't be kept: this process uses two copies of libcuda.so.1 at once; load only one");
  return CUDA_ERROR_NOT_PERMITTED;
}

// A copy that the application has not started can only fail, or is one that the copy in use forwards to.
static void *route_cuda(struct copy *copy, unsigned field) {
  if (field == FIELD(cuInit) || field == FIELD(cuGetProcAddress) || field == FIELD(cuGetProcAddress_v2))
    return copy_called = copy, hook_at(field);
  if (!LOAD(&copy->has_started)) return driver_function(&copy->real, field);
  if (LIKELY(copy == copy_in_use(LIBRARY_CUDA)) || field == FIELD(cuDeviceTotalMem_v2)) return hook_at(field);
  if (!cuda_has_contexts()) return copy_use(copy), hook_at(field);
  return quota_is_limited() ? (void *)refuse_second_driver : driver_function(&copy->real, field);
}

// Every hooked NVML call takes a device and up to two pointers.
typedef nvmlReturn_t device_query(nvmlDevice_t device, void *first, void *second);
static __thread unsigned field_called;

// A handle belongs to one copy, so the query is put to the copy in use, about the same card.
static nvmlReturn_t query_other_copy(nvmlDevice_t device, void *first, void *second) {
  static bool held;
  unsigned field = field_called;
  struct copy *copy = copy_take_called(LIBRARY_NVML);
  char name[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
  struct uuid uuid;
  int saved = errno;
  bool named = copy->real.nvmlDeviceGetUUID(device, name, sizeof name) == NVML_SUCCESS && uuid_parse(name, &uuid);
  nvmlDevice_t same = named ? nvml_find(&uuid, &held, false) : NULL;
  errno = saved;
  if (same && same == device && copy != copy_in_use(LIBRARY_NVML)) STORE(&copy->is_inner, true);
  if (same && !LOAD(&copy->is_inner)) return ((device_query *)hook_at(field))(same, first, second);
  return ((device_query *)driver_function(&copy->real, field))(device, first, second);
}

static void *route_nvml(struct copy *copy, unsigned field) {
  if (LOAD(&copy->is_inner)) return driver_function(&copy->real, field);
  if (LOAD(&driver_bound[LIBRARY_NVML]) && copy == copy_in_use(LIBRARY_NVML)) return hook_at(field);
  copy_called = copy;
  field_called = field;
  return query_other_copy;
}

__attribute__((used)) void *vgpu_route_entry(unsigned number) {
  unsigned field = number % ROW;
  struct copy *copy = &copies[library_at(field)][number / ROW + 1];
  return copy->library == LIBRARY_CUDA ? route_cuda(copy, field) : route_nvml(copy, field);
}

// For vgpu-ctl itself, which must see the whole card: the driver's own function behind an address that dlsym gave.
EXPORT void *vgpu_unhooked(void *address) {
  for (unsigned field = 0; field < DRIVER_FIELDS; field++) {
    const struct copy *first = copies[library_at(field)];
    for (const struct copy *copy = first; hook_at(field) && copy < first + COPIES; copy++)
      if (LOAD(&copy->is_loaded) && entry_at(copy, field) == address) return driver_function(&copy->real, field);
  }
  return address;
}

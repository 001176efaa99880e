#include "driver/driver.h"

#include <string.h>

static CUresult cuda_absent(void) { return CUDA_ERROR_NOT_FOUND; }
static nvmlReturn_t nvml_absent(void) { return NVML_ERROR_FUNCTION_NOT_FOUND; }

struct driver driver = {
#define CUDA_HOOK(name, parameters) .name = (void *)cuda_absent,
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK(name, parameters) .name = (void *)nvml_absent,
#define NVML_CALL NVML_HOOK
#include "abi/calls.def"
};

// The fields' names, in their order, end to end: an array of pointers would cost every process its relocations.
static const char names[] =
#define CUDA_HOOK(name, parameters) #name "\0"
#define CUDA_CALL CUDA_HOOK
#define NVML_HOOK CUDA_HOOK
#define NVML_CALL CUDA_HOOK
#include "abi/calls.def"
    ;

void *driver_absent(enum library library) {
  return library == LIBRARY_CUDA ? (void *)cuda_absent : (void *)nvml_absent;
}

bool driver_has(const void *function) { return function != cuda_absent && function != nvml_absent; }

static struct field after(struct field field) {
  return (struct field){field.index + 1, field.name + strlen(field.name) + 1};
}

struct field field_first(enum library library) {
  struct field field = {0, names};
  while (library_at(field.index) != library) field = after(field);
  ASSERT((*field.name == 'c') == (library == LIBRARY_CUDA));
  return field;
}

struct field field_next(struct field field) {
  struct field next = after(field);
  if (next.index == FIRST_NVML_FIELD || next.index == DRIVER_FIELDS) next.name = NULL;
  return next;
}

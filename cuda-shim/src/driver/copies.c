#include "driver/copies.h"
#include "base/lock.h"
#include "base/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct copy copies[LIBRARIES][COPIES];
__thread struct copy *copy_called;
bool driver_bound[LIBRARIES];

static struct copy *in_use[LIBRARIES], *oldest[LIBRARIES];

struct copy *copy_in_use(enum library library) {
  return LOAD(&in_use[library]);
}
struct copy *copy_oldest(enum library library) {
  return LOAD(&oldest[library]);
}

static bool is_name_of(const char *name, enum library library) {
  const char *stem = driver_soname(library);
  size_t length = strlen(stem) - strlen(".1");
  return *name == *stem && !strncmp(name, stem, length) && (!name[length] || name[length] == '.');
}

enum library library_of(const struct elf *elf) {
  const char *soname = elf_soname(elf), *file = elf->path ? basename(elf->path) : "";
  enum library library = 0;
  while (library < LIBRARIES && !is_name_of(soname, library) && !is_name_of(file, library)) library++;
  return library;
}

static void set_function(struct driver *table, unsigned field, void *function) {
  if (driver_function(table, field) != function) STORE((void **)table + field, function);
}

// A symbol that leads out of the copy has been redirected to a hook, and was read before that. One that does not may
// belong to a new copy at an old one's address.
static void read_functions(struct copy *copy) {
  bool is_kept = driver_bound[copy->library] && copy == in_use[copy->library];
  for (struct field f = field_first(copy->library); f.name && !is_kept; f = field_next(f)) {
    const Elf64_Sym *symbol = elf_function(&copy->elf, f.name);
    void *function = symbol ? elf_address(&copy->elf, symbol) : NULL;
    if (elf_contains(&copy->elf, function)) set_function(&copy->real, f.index, function);
    if (!symbol) STORE(&copy->is_complete, false);
  }
}

static struct copy *known_copy(enum library library, const struct elf *elf) {
  for (struct copy *copy = copies[library]; copy < copies[library] + COPIES; copy++)
    if (copy->is_loaded && copy->elf.dynamic == elf->dynamic && copy->elf.base == elf->base) return copy;
  return NULL;
}

static struct copy *new_copy(enum library library, bool is_alone) {
  unsigned number = !is_alone;
  while (number < COPIES && copies[library][number].is_loaded) number++;
  if (number == COPIES) return NULL;
  struct copy *copy = &copies[library][number];
  // Threads with no lock read the flags and the table at any time. The caller sets `is_loaded`, once the rest is right.
  copy->library = library;
  copy->number = number;
  STORE(&copy->is_complete, false);
  STORE(&copy->has_started, false);
  STORE(&copy->is_inner, false);
  STORE(&copy->answers, 0);
  for (struct field f = field_first(library); f.name; f = field_next(f))
    set_function(&copy->real, f.index, driver_absent(library));
  return copy;
}

struct scan {
  struct copy *oldest[LIBRARIES];
  bool is_present[LIBRARIES][COPIES], has_any[LIBRARIES];
};

static int note_known(struct dl_phdr_info *info, size_t bytes, void *argument) {
  (void)bytes;
  struct scan *scan = argument;
  struct elf elf = elf_of(info);
  enum library library = library_of(&elf);
  const struct copy *copy = library < LIBRARIES ? known_copy(library, &elf) : NULL;
  if (copy) scan->is_present[library][copy->number] = scan->has_any[library] = true;
  return 0;
}

static int read_copy(struct dl_phdr_info *info, size_t bytes, void *argument) {
  (void)bytes;
  struct scan *scan = argument;
  struct elf elf = elf_of(info);
  enum library library = library_of(&elf);
  if (library == LIBRARIES) return 0;
  struct copy *copy = known_copy(library, &elf);
  if (!copy && !(copy = new_copy(library, !scan->has_any[library]))) {
    log_line(LOG_ERROR, "%s is not limited: too many copies of it are loaded at once; close some", elf.path);
    return 0;
  }
  scan->has_any[library] = true;
  if (!scan->oldest[library]) scan->oldest[library] = copy;
  copy->elf = elf;
  read_functions(copy);
  STORE(&copy->is_loaded, true);
  return 0;
}

static void fill_table(enum library library, struct copy *copy) {
  for (struct field f = field_first(library); f.name; f = field_next(f))
    set_function(&driver, f.index, copy ? driver_function(&copy->real, f.index) : driver_absent(library));
  STORE(&in_use[library], copy);
}

static void scan_libraries(void) {
  struct scan scan = {0};
  dl_iterate_phdr(note_known, &scan);
  for (enum library library = 0; library < LIBRARIES; library++)
    for (struct copy *copy = copies[library]; copy < copies[library] + COPIES; copy++)
      if (copy->is_loaded && !scan.is_present[library][copy->number]) STORE(&copy->is_loaded, false);
  dl_iterate_phdr(read_copy, &scan);
  for (enum library library = 0; library < LIBRARIES; library++) {
    STORE(&oldest[library], scan.oldest[library]);
    if (!driver_bound[library]) fill_table(library, scan.oldest[library]);
  }
}

struct update {
  void (*job)(void *);
  void *argument;
};

// The loader keeps its list still during a callback, and lets the callback walk it again.
static int update_in_callback(struct dl_phdr_info *first, size_t bytes, void *argument) {
  (void)bytes;
  static struct lock lock;
  static uint64_t changes;
  const struct update *update = argument;
  lock_take(&lock);
  if (changes != first->dlpi_adds + first->dlpi_subs) scan_libraries();
  changes = first->dlpi_adds + first->dlpi_subs;
  if (update->job) update->job(update->argument);
  lock_drop(&lock);
  return 1;
}

void copies_update(void (*job)(void *), void *argument) {
  int saved = errno;
  dl_iterate_phdr(update_in_callback, &(struct update){job, argument});
  errno = saved;
}

struct opening {
  struct copy *copy;
  struct elf elf;
  char *path;
  struct driver found;
};

static void read_path(void *argument) {
  struct opening *opening = argument;
  opening->elf = opening->copy->elf;
  if (opening->copy->is_loaded) opening->path = strdup(opening->copy->elf.path);
}

static void add_found(void *argument) {
  struct opening *opening = argument;
  struct copy *copy = opening->copy;
  for (struct field f = field_first(copy->library); f.name; f = field_next(f)) {
    void *function = driver_function(&opening->found, f.index);
    if (function) set_function(&copy->real, f.index, function);
  }
  if (copy == in_use[copy->library]) fill_table(copy->library, copy);
  STORE(&copy->is_complete, true);
}

// A copy may leave functions to a library that it links to, or pick them at run time.
static void complete(struct opening *opening, void *handle) {
  struct elf shim = elf_around(&driver);
  for (struct field f = field_first(opening->copy->library); f.name; f = field_next(f)) {
    if (elf_function(&opening->elf, f.name)) continue;
    void *function = libc_dlsym()(handle, f.name);
    bool is_real = function && !elf_contains(&shim, function);
    set_function(&opening->found, f.index, is_real ? function : driver_absent(opening->copy->library));
  }
  copies_update(add_found, opening);
}

void *copy_open(struct copy *copy) {
  int saved = errno;
  struct opening opening = {.copy = copy};
  copies_update(read_path, &opening);
  void *handle = opening.path ? dlopen(opening.path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
  free(opening.path);
  if (handle && !LOAD(&copy->is_complete)) complete(&opening, handle);
  dlerror(); // our failures are not the application's
  errno = saved;
  return handle;
}

static void bind_copy(void *argument) {
  struct copy *copy = argument;
  fill_table(copy->library, copy);
  STORE(&driver_bound[copy->library], true);
}

void copy_use(struct copy *copy) {
  if (!(LOAD(&driver_bound[copy->library]) && copy_in_use(copy->library) == copy) && copy_open(copy))
    copies_update(bind_copy, copy);
}

void driver_keep(enum library library) {
  struct copy *copy = LOAD(&driver_bound[library]) ? NULL : copy_in_use(library);
  if (copy) copy_use(copy);
}

bool driver_find(enum library library, bool load) {
  int saved = errno;
  copies_update(NULL, NULL);
  if (load && !copy_oldest(library)) {
    if (dlopen(driver_soname(library), RTLD_LAZY)) copies_update(NULL, NULL);
    dlerror();
  }
  for (struct copy *copy = copies[library]; copy < copies[library] + COPIES; copy++) {
    void *handle = LOAD(&copy->is_loaded) && !LOAD(&copy->is_complete) ? copy_open(copy) : NULL;
    if (handle) dlclose(handle);
  }
  errno = saved;
  return copy_oldest(library);
}

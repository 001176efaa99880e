// The copies of the driver's libraries that a process has loaded. There is usually one of each, but a program may also
// try a toolkit's stub, or a compatibility build. The shim calls one at a time, the one in use, and holds no reference
// to it until it has worked: a program that closes a copy that failed must be able to load another under that name.
#pragma once

#include "base/elf.h"
#include "driver/driver.h"

enum { COPIES = 8 }; // of each library, at one time

struct copy {
  struct driver real; // its own functions, in its library's fields
  struct elf elf;
  enum library library;
  unsigned number; // its place in `copies`. Zero is for a copy that came when there was no other
  bool is_loaded;
  bool is_complete; // the loader has been asked for the functions that its own table lacks
  bool has_started; // CUDA: the application's cuInit has succeeded in it
  bool is_inner;    // NVML: the copy in use forwards to it
  int answers;      // CUDA: whether cuGetProcAddress gives its own exports (1), others (-1), or is yet to be asked
};

extern struct copy copies[LIBRARIES][COPIES] HIDDEN;

// The library that this is a copy of, or LIBRARIES.
enum library library_of(const struct elf *elf);

// Brings `copies` up to date, and then does the job, if any, while no library can come or go. The job must not call
// dlopen or dlsym.
void copies_update(void (*job)(void *argument), void *argument);

// NULL if no copy is loaded. Neither updates the list.
struct copy *copy_in_use(enum library library);
struct copy *copy_oldest(enum library library); // the one that the loader gives for the library's name

// A reference that keeps the copy loaded until it is passed to dlclose. NULL if the copy has gone.
void *copy_open(struct copy *copy);

// Makes a copy that works the one in use, and keeps it loaded for good.
void copy_use(struct copy *copy);

// Set on the way into a hook that acts for any copy, by an entry of a copy that is not the oldest.
extern __thread struct copy *copy_called HIDDEN;

// For such a hook: the functions of the copy that the application called.
static inline struct copy *copy_take_called(enum library library) {
  struct copy *copy = copy_called;
  copy_called = NULL;
  return copy ? copy : driver_ready(library) ? copy_oldest(library) : NULL;
}

// Stand-ins for functions that several drivers in one process each have. Many take nothing that says whose they are, so
// each driver's gets an address of its own, which calls the hook with a record of the driver's function.
#pragma once

#include "base/base.h"

struct wrapper {
  uint64_t key;
  void *hook; // takes this record, and then the function's arguments: at most five, all integers or pointers
  void *real;
  const struct wrapper *parent; // of the function that handed this one out; NULL for the library's entry point
  bool is_nvidia;               // see is_from_nvidia
};

// By the name of the file that it lies in.
bool is_from_nvidia(const void *function);

// For a driver's entry point. A library that is loaded again gets the same stand-in.
void *wrap_entry(const char *name, void *hook, void *real);

// For a function that the driver then handed out. NULL stays NULL.
void *wrap_function(const struct wrapper *from, const char *name, void *hook, void *real);

// The driver's function behind a stand-in. Any other address comes back as it is.
const void *unwrap(const void *function);

#define REAL(type, wrapper) ((type)LOAD(&(wrapper)->real))

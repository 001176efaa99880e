// The C library, which is any glibc from 2.17, or musl in a program that only passes the limit on to its children.
// None of these calls a function that a sanitizer intercepts, so they work while one is starting.
#pragma once

#include "base/base.h"

// The C library's dlsym, past ours and any other library's.
typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *libc_dlsym(void);

// The function that one of our exports stands in front of: a later preloaded library's, or the C library's. NULL if
// there is none.
void *libc_next(const char *name);

// False before glibc 2.34, in a program that does not link libpthread. For a constructor.
bool libc_has_threads(void);

// The C library, which is glibc, or musl in a program that only passes the limit on to its children.
#pragma once

#include "base/base.h"

// The C library's dlsym, past ours and any other library's.
typedef void *dlsym_function(void *handle, const char *name);
dlsym_function *libc_dlsym(void);

// dlvsym(RTLD_NEXT, …). NULL under musl, which has no versions.
void *libc_next_version(const char *name, const char *version);

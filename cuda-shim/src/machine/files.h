// What those who write notices and those who read them agree on, beyond the format.
#pragma once

#include "machine/notice.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#ifndef F_OFD_GETLK // glibc before 2.20
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#endif

#define NOTICE_OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)
#define DRAFT_SUFFIX ".draft"

typedef char notice_path[GROUP_PATH_MAX + 32];

static inline char *notice_path_of(const char *folder, uint64_t id, const char *suffix, notice_path path) {
  snprintf(path, sizeof(notice_path), "%s/%016" PRIx64 "%s", folder, id, suffix);
  return path;
}

static inline bool is_same_file(const struct stat *a, const struct stat *b) {
  return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

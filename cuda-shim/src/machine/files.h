// What those who write notices and those who read them agree on, beyond the format.
#pragma once

#include "ledger/liveness.h"
#include "machine/notice.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>

#define NOTICE_OPEN_FLAGS LEDGER_OPEN_FLAGS
#define DRAFT_SUFFIX ".draft"

typedef char notice_path[GROUP_PATH_MAX + 32];

static inline char *notice_path_of(const char *folder, uint64_t id, const char *suffix, notice_path path) {
  snprintf(path, sizeof(notice_path), "%s/%016" PRIx64 "%s", folder, id, suffix);
  return path;
}

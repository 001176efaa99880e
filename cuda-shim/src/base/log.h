// Lines on standard error, by LIBCUDA_LOG_LEVEL.
#pragma once

#include "base/base.h"

enum log_level { LOG_ERROR, LOG_WARNING, LOG_DEFAULT = 2, LOG_INFO, LOG_DEBUG };

// Writes "vgpu: …" as one line. Preserves errno.
void log_line(enum log_level level, const char *format, ...) PRINTF(2, 3);

bool log_shows(enum log_level level);
void log_set_level(int level);

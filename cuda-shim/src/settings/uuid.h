// A card's identity.
#pragma once

#include "base/base.h"

struct uuid {
  uint8_t bytes[16];
};

enum { UUID_TEXT = 41 };

// Reads NVML's form, `GPU-…` or `MIG-…`, in any letter case; the prefix is optional.
bool uuid_parse(const char *text, struct uuid *uuid);
void uuid_format(const struct uuid *uuid, char text[UUID_TEXT]);
bool uuid_equal(const struct uuid *a, const struct uuid *b);

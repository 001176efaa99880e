// A HAMi pod's limits, for a process that was started without the pod's variables: a login, whose server came up behind
// sudo or a static init. The pod's folder holds the library and is writable by all. The first process that can see the
// variables leaves them there. Under KAI, which sets no cache path, the missing variable is that path.
#pragma once

#include "base/base.h"

enum { POD_TEXT = 2048, POD_SETTINGS = 64 };

struct pod_settings {
  char *entries[POD_SETTINGS + 1]; // KEY=VALUE, then NULL
  char text[POD_TEXT];
};

// Gives those of the pod's variables that `environment` lacks: none outside a pod. Takes no memory from malloc.
void pod_settings_exchange(const char *library, char *const *environment, struct pod_settings *missing);

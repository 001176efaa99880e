// A .conf file: KEY=VALUE lines, as a shell or an editor on any system leaves them.
#pragma once

#include "base/base.h"

enum { CONF_MAX_BYTES = 65536, CONF_MAX_SETTINGS = 256 };

// Release 0.1.0 refuses a key that it does not know, so a saved priority is written as what it takes for a comment.
#define CONF_NEWER_MARK "#+ "

struct conf {
  char *settings[CONF_MAX_SETTINGS + 1]; // clean KEY=VALUE strings, the last of each key, then NULL
  unsigned lines[CONF_MAX_SETTINGS];     // where each stands
  char text[CONF_MAX_BYTES + 1];
};

// For the caller to free. A file that does not exist, or an empty path, has no settings. NULL on failure.
struct conf *conf_read(const char *path, struct problem *problem);

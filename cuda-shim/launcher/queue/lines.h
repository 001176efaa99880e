// What the user is told: lines on stderr, or for the API, events on a descriptor.
#pragma once

#include "base/base.h"

// `event` is a word for the API, which also gets those that are not `is_shown`.
void lines_say(const char *event, bool is_shown, const char *format, ...) PRINTF(3, 4);

// The leader's word on why the job waits. The reasons are those of lib/scheduling/policy/types.ts, and `driver`.
struct standing {
  unsigned place, length;
  char reason[16];
  uint64_t group, room_bytes;
};

// Shown the first time, and after that when much has changed.
void lines_say_standing(const struct standing *standing);
bool lines_have_shown_standing(void);

// What it last waited for, such as "for 6 GiB on a card".
const char *lines_awaited(void);

// This launcher's entry in the queue: its notice and its inbox.
#pragma once

#include "machine/notice.h"

struct entry {
  struct own_notice own;
  int inbox;
};

extern struct entry entry;

static inline struct launcher_notice *entry_notice(void) { return &entry.own.notice.launcher; }

bool entry_open(struct problem *problem);

// Publishes a change to the notice.
bool entry_publish(void);

// Makes either again that has been deleted.
void entry_keep(void);

// From now on an order raises SIGCHLD, which the supervisor wakes for and does not pass on.
void entry_signal_orders(void);

// The notice stays for as long as a process of the job holds it.
void entry_close(void);

// A line of the inbox is a verb, the revision of the notice that the leader read, the time at which it lapses, and
// more.
struct order {
  char verb[8];
  uint64_t revision, lapse_ms;
  const char *rest;
};

// The next that has not lapsed. One call reads only so many lines, since anyone can write them.
enum { LINES_AT_ONCE = 256 };
bool entry_next_order(struct order *order, unsigned *lines_left);

// Inboxes: named pipes in the machine's folder, which anyone may write to. lib/scheduling/leader/inboxes.ts is the
// other side.
//
//   ID.VIEW.inbox     a launcher's, for orders, one to a line
//   TIME.VIEW.leader  a leader's. A byte tells it to read the notices again. It renews the access time while it works
#pragma once

#include "machine/notice.h"

#define INBOX_SUFFIX ".inbox"
#define LEADER_SUFFIX ".leader"

typedef char inbox_path[GROUP_PATH_MAX + 64];

// Makes one, and gives the descriptor that reads it; or -1.
int inbox_make(uint64_t id, const char *suffix, inbox_path path);

// Opens one for writing. -1 if nobody reads it, or it is no inbox.
int inbox_open(int folder, const char *name);

void inbox_wake(int fd);

// Its next whole line, without the end; NULL if there is none yet.
char *inbox_read_line(int fd);

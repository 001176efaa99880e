// The board of a card: the notices of the processes that take part in its turns.
#pragma once

#include "pacing/policy.h"

struct card;

enum { BOARD_SIZE = 256 };

struct board {
  unsigned count;
  struct contender contenders[BOARD_SIZE]; // all but this process
};

// These need the process's lock not to be held. The first may be called again at any time, and mends what has
// been deleted. It is false if the others can't see this process.
bool board_join(struct card *card);
void board_leave(struct card *card);

// True if another process there has a compute limit or a priority. `board` may be NULL.
bool board_read(struct card *card, struct board *board);

// With the lock held.
void board_state(struct card *card, const struct notice_turn *turn);

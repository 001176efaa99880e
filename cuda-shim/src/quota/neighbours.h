// The room that others' reserves and leases leave to this process on a card.
#pragma once

#include "machine/survey.h"
#include "quota/process.h"

struct neighbours {
  struct survey survey;
  uint64_t free_bytes; // the card's, between the survey's rounds; or NO_FIGURE
  uint64_t own_id, cap, stamp;
  bool is_quiet, is_unread;
};

// Call it with the process's lock held, which it drops meanwhile. `free_bytes` is for where NVML has no figure.
void neighbours_read(struct neighbours *neighbours, struct card *card, uint64_t free_bytes);

// With the lock held, for a process that surely had `used_bytes` on the card all that time. Frees what was read.
struct room neighbours_room(struct neighbours *neighbours, struct card *card, uint64_t used_bytes);

// A process's place in a ledger.
#pragma once

#include "ledger/file.h"

struct member {
  struct ledger ledger;
  struct ledger_slot *slot;
  unsigned index; // of the slot
  int kept_fd;    // where a mapping does not keep a lock alive, the descriptor that does; else -1
};

bool member_join(struct member *member, const char *path, struct problem *problem);

// Ends the membership. The addresses stay valid, as private memory, for any thread that still reads them.
void member_leave(struct member *member);

// Brings the process's environment to a card, and returns whether that found the group idle there. In a busy group
// the terms already there come first; in an idle one they are dropped, unless the process `inherits` them.
bool member_enter(struct member *member, unsigned device, card_limits brought, bool inherits);

// Keeps `fork` from copying a descriptor whose locks must end with this process.
void hold_off_fork(void);
void allow_fork(void);

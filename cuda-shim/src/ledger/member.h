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

// Enters a card with the limits from this process's environment, and returns whether the group was idle there. A busy
// group keeps the limits that it has; an idle one drops them, unless the process `inherits` them.
bool member_enter(struct member *member, unsigned device, card_limits from_environment, bool inherits);

// Keeps `fork` from copying a descriptor whose locks must end with this process.
void hold_off_fork(void);
void allow_fork(void);

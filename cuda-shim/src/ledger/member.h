// A process's place in a ledger.
#pragma once

#include "ledger/file.h"

struct member {
  struct ledger ledger;
  struct ledger_slot *slot;
  unsigned index;            // of the slot
  int kept_fd;               // where a mapping does not keep a lock alive, the descriptor that does; else -1
  uint64_t identity, ticket; // as they were when the process joined
};

// `joined_ms` is the same in all of a process's ledgers, and with its PID tells it from any other.
bool member_join(struct member *member, const struct group *group, uint64_t joined_ms, struct problem *problem);

// Joins a ledger that no other process can.
bool member_join_private(struct member *member, uint64_t joined_ms);

// False if the ledger has been overwritten. An abandoned one still has its slots.
static inline bool member_has_slot(const struct member *member) {
  uint64_t identity = LOAD(&member->ledger.file->header.identity);
  bool is_ledger = LOAD(&member->ledger.file->header.magic) == LEDGER_MAGIC;
  return is_ledger && (identity == member->identity || identity == ABANDONED) &&
         LOAD(&member->slot->ticket) == member->ticket;
}

// Ends the membership. The addresses stay valid, as private memory, for any thread that still reads them.
void member_leave(struct member *member);

// Enters a card, or ANY_DEVICE, with the limits from this process's environment, and returns whether the group was idle
// there. A busy group keeps the limits that it has; an idle one drops them, unless the process `inherits` them.
bool member_enter(struct member *member, unsigned device, card_limits from_environment, bool inherits);

// Keeps `fork` from copying a descriptor whose locks must end with this process.
void hold_off_fork(void);
void allow_fork(void);

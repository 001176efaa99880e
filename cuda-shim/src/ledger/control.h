// What set-limit and unset-limit do.
#pragma once

#include "ledger/file.h"
#include "settings/limits.h"

// Keeps other changes of the group's limits out until the descriptor is closed, making its ledger if need be. -1 on
// failure.
int ledger_lock_limits(const struct group *group, struct problem *problem);

// Makes `limits` the whole of the group's live limits (none at all undoes set-limit), making its ledger if need be,
// and saves them if the group has a file for that. Cards must be named by UUID. On failure nothing has changed.
bool ledger_set_limits(const struct group *group, const struct limits *limits, struct problem *problem);

// The limits that the last ledger_set_limits left: the saved ones, or else the ledger's.
bool ledger_get_limits(const struct group *group, struct limits *limits, struct problem *problem);

// Makes `limits` the live ones. False, with nothing changed, if they name more cards than the ledger holds.
bool ledger_apply_limits(const struct ledger *ledger, const struct limits *limits);

// Gives a new ledger what set-limit gave the one that a process has left: from that one's mapping while it is whole, or
// else from its record. Live limits that the new one has already, such as saved ones, stay.
void ledger_carry_live(const struct ledger *ledger, const struct ledger *old, uint64_t old_identity, bool is_old_whole);

// The live limits in a header; and the live priority, which is beside it.
void ledger_live_limits(const struct ledger_header *header, struct limits *limits);
enum priority_setting ledger_live_priority(const char *path, const struct ledger_header *header);

// Applies the saved limits, which a joining process has read into `saved`, if the ledger has not had them: after a
// reboot, or an edit. Leaves in `saved` what the file then holds.
bool ledger_apply_saved(const struct ledger *ledger, const struct group *group, struct limits *saved,
                        struct problem *problem);

// Keeping a run's ledger and record open, so that its figures outlive their folder. systemd deletes a user's files in
// /dev/shm at each logout, and the job then makes new ones, so a long run may have many of each.
#pragma once

// Beyond this many, each new file takes the place of the last.
enum { HELD_FILES_MAX = 128 };

// Opens the ledger at this path and its record, unless they are open already.
void held_files_update(const char *ledger);

// Lets the files pass through exec, and lists their descriptors as JSON: the ledgers', then the records'.
char *held_files_hand_over(void);

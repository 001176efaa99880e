// Who a process's user is on the machine.
//
// In a user namespace that has no root folder of its own, the same user goes by another number, as under `unshare -r`,
// or by none, as under `unshare -U`. The kernel still knows which files are the user's, and an account's home is one.
#pragma once

#include "base/base.h"

#include <sys/stat.h>

// The number that a user namespace shows for a user whom it does not map.
enum { UNMAPPED_UID = 65534 };

// A user who is hidden gets the number that the namespace shows, but never root's.
uid_t machine_user(void);

// Whether a namespace hides the user, and no name that the process has leads to the account.
bool machine_user_is_hidden(void);

// Whether this process's user owns the file, which `found` describes.
bool file_is_own(const char *path, const struct stat *found);

// False if the account, by name or number, is surely not this process's: its home is another's.
bool account_may_be_own(const char *user);

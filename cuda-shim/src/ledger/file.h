// Opening, making and mapping a ledger.
#pragma once

#include "ledger/layout.h"
#include "settings/group.h"

#include <sys/types.h>

#define LEDGER_OPEN_FLAGS (O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY)

// Each mapping is followed by as much private memory, so that a word of ours can lie a fixed way after any of its own.
#define LEDGER_SPAN MiB

struct ledger {
  struct ledger_file *file;
  dev_t device;
  ino_t inode;
  char path[GROUP_PATH_MAX]; // empty if it is in this process's memory alone
  char link[GROUP_PATH_MAX]; // as in struct group
};

// Maps the group's ledger, making it and its folder first if there is none. Returns the mapped descriptor, for the
// caller to close, or -1.
int ledger_open(const struct group *group, struct ledger *ledger, struct problem *problem);

// A ledger with no file.
bool ledger_open_private(struct ledger *ledger);
void ledger_unmap(struct ledger *ledger);

// Opens an existing ledger with `access` (O_RDONLY or O_RDWR) and checks its type, size, magic and version. Returns
// the descriptor, or -1 with errno ENOENT if there is no such file, or it has been filled with zeros.
int ledger_open_checked(const char *path, int access, struct problem *problem);

// A new descriptor for the mapped file, or -1 if the path no longer leads to it.
int ledger_reopen(const struct ledger *ledger);

// Another thread of the application may close such a descriptor, and open a file of its own under that number. So an
// answer that came through it counts only if it still leads to the ledger, and it is closed only then.
bool ledger_is_open_as(const struct ledger *ledger, int fd);
void ledger_close(const struct ledger *ledger, int fd);

bool path_leads_to(const char *path, int fd);

// False if `ulimit -f` is too low for that, and can't be raised.
bool may_make_ledger(void);

// Whether a file may grow this large: past `ulimit -f`, a write raises SIGXFSZ.
bool may_write_up_to(uint64_t bytes);

// A card's size is the largest that any API has given: with unified memory, NVML sees only a part of what CUDA can use.
static inline void ledger_raise_card_bytes(struct ledger_device *device, uint64_t bytes) {
  for (uint64_t known = LOAD(&device->card_bytes); bytes > known && !CAS(&device->card_bytes, &known, bytes);) continue;
}

// The index of this card's entry, added if new; -1 if the ledger has LEDGER_DEVICES other cards. `card_bytes` may be
// zero if unknown.
int ledger_device_index(struct ledger_file *file, const struct uuid *uuid, uint64_t card_bytes);

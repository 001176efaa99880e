// Which processes are alive. Each member keeps the byte of the ledger at its ticket locked, for as long as its address
// space lasts.
#pragma once

#include "ledger/file.h"

#include <fcntl.h>

#ifndef F_OFD_GETLK // glibc before 2.20
#define F_OFD_GETLK 36
#define F_OFD_SETLK 37
#define F_OFD_SETLKW 38
#endif

// The bytes of a ledger that are locked. Tickets count up from one, and each other use has a range past them all.
#define CONTROL_LOCK 0                          // whoever changes the limits, or removes the file
#define EXPORT_LOCKS (UINT64_C(1) << 48)        // two for each exported allocation: see quota/exports.h
#define MAKER_LOCKS (UINT64_C(1) << 49)         // and a third
#define FIRST_CONTEXT_LOCKS (UINT64_C(1) << 50) // see quota/first_context.h

// Locks or unlocks one byte through this open file, without waiting. `type` is F_RDLCK, F_WRLCK or F_UNLCK.
bool byte_lock(int fd, uint64_t offset, short type);

// Takes a write lock, waiting for it only so long.
bool byte_lock_within(int fd, uint64_t offset, uint64_t longest_ns);

// Keeps an open file, and so its locks, after its descriptor is closed, whatever the program does to its descriptors. A
// forked child does not inherit it. NULL on failure.
void *locks_keep(int fd);
void locks_let_go(void *kept); // which may be NULL

// Whether another open file has the byte locked. True if that can't be told.
bool byte_is_locked(int fd, uint64_t offset);

static inline unsigned ledger_slots_used(const struct ledger_header *header) {
  return min64(LOAD(&header->slots_used), LEDGER_SLOTS);
}

// Whether some member, other than the one in `except`, knows this to be its PID in NVML's lists.
static inline bool ledger_has_nvml_pid(const struct ledger_file *file, uint32_t pid, const struct ledger_slot *except) {
  for (unsigned i = 0; i < ledger_slots_used(&file->header); i++) {
    const struct ledger_slot *slot = &file->slots[i];
    if (LOAD(&slot->nvml_pid) == pid && slot != except && LOAD(&slot->ticket)) return true;
  }
  return false;
}

// Whether the slot's fields are those of a live process.
bool slot_is_live(int fd, const struct ledger_slot *slot);

// In place of a device's index: the group as a whole.
enum { ANY_DEVICE = LEDGER_DEVICES };

static inline uint32_t slot_epoch(const struct ledger_slot *slot, unsigned device) {
  return device == ANY_DEVICE ? LOAD(&slot->epoch) : LOAD(&slot->accounts[device].epoch);
}

// Whether a live process, other than the one in `except`, has this epoch on this device.
bool ledger_is_busy(int fd, const struct ledger_file *file, unsigned device, uint32_t epoch,
                    const struct ledger_slot *except);

// Spares a refusal from probing every lock. The calling thread puts its ID in each slot as a robust futex, which the
// kernel marks when the thread ends, and that is before the process's lock goes. It replaces the thread's robust list,
// and the thread must last as long as the process.
void slots_own_alive_futex(struct ledger_slot *const *slots, unsigned count);

// What the robust futex says. Neither is true of a process that has no tick.
bool slot_seems_alive(const struct ledger_slot *slot);
bool slot_has_died(const struct ledger_slot *slot);

// Empties the slots of dead processes: all of them, or from the shared cursor until `most_live` live ones have been
// seen. Only the first trusts the robust futexes, which still say "alive" in a ledger on disk after a power cut. False
// if the ledger's path no longer leads to it.
enum { SWEEP_ALL = LEDGER_SLOTS, SWEEP_SOME = 32 };
bool ledger_sweep(const struct ledger *ledger, unsigned most_live);

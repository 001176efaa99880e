// Reading a ledger from outside its group. Nothing is mapped, written or trusted.
#pragma once

#include "ledger/priority.h"
#include "settings/path.h"

struct snapshot_usage {
  uint64_t used_bytes; // calls in flight included, so it may exceed the sum of the kinds
  uint64_t kind_bytes[KINDS];
};

struct snapshot_device {
  struct uuid uuid;
  uint64_t card_bytes;    // zero until a process has used the card
  bool is_busy;           // a live process has entered it
  struct sources sources; // an idle group's last environment is left out, unless the group is a pod
  card_limits replaced;   // see limits_left_over
  struct snapshot_usage usage;
  uint64_t peak_bytes;
  uint64_t counters[COUNTERS];
  unsigned refusal_count;
  struct ledger_refusal refusals[LEDGER_REFUSALS]; // newest first
  bool share_known;                                // only while launches are being timed
  double share;                                    // of the card's time, over about the last second
  uint64_t held_ns;
};

struct snapshot_process {
  uint32_t pid, nvml_pid;
  char command[16]; // NUL-terminated, but any bytes
  uint64_t joined_ms;
  uint32_t devices, estimated;                 // a bit for each device that it can see; whose overhead is an estimate
  struct snapshot_usage usage[LEDGER_DEVICES]; // in the order of snapshot.devices
};

// Large: allocate it once, and use it for many reads.
struct snapshot {
  struct snapshot_device unused; // what a card that is not listed will find in its entry
  struct priorities priorities;  // an idle group's last environment is left out, as in a device
  uint64_t identity;
  bool is_of_pod;
  unsigned device_count, process_count;
  struct snapshot_device devices[LEDGER_DEVICES];
  struct snapshot_process processes[LEDGER_SLOTS]; // live ones only
};

// On failure errno is ENOENT if there is no such file, and the snapshot is then that of an empty ledger.
bool snapshot_read(const char *path, struct snapshot *snapshot, struct problem *problem);

// The same for a ledger that is open already, and may have been deleted since. False if it is no ledger.
bool snapshot_read_open(int fd, struct snapshot *snapshot);

// A card's entry, or the one that its first process would make. NULL if the ledger is full.
struct snapshot_device *snapshot_find_or_add(struct snapshot *snapshot, const struct uuid *uuid);

// A ledger knows only what the files said when its processes joined. This gives a card the limits that the level's next
// process will find there, and returns those of its `own` that are left over for a child.
card_limits snapshot_foresee(const struct snapshot *snapshot, struct snapshot_device *device, const struct level *level,
                             int index, card_limits own);

// The same for the priority.
enum priority_setting snapshot_foresee_priority(struct snapshot *snapshot, const struct level *level,
                                                enum priority_setting own);

extern const char *const kind_names[KINDS];

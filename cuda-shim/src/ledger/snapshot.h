// Reading a ledger from outside its group. Nothing is mapped, written or trusted.
#pragma once

#include "ledger/precedence.h"

struct snapshot_usage {
  uint64_t used_bytes; // calls in flight included, so it may exceed the sum of the kinds
  uint64_t kind_bytes[KINDS];
};

struct snapshot_device {
  struct uuid uuid;
  uint64_t card_bytes;             // zero until a process has used the card
  struct resolved_limits in_force; // an idle group's last environment is not, unless the group is a pod
  card_limits environment;         // what the environment gave, now or when the group was last busy
  card_limits replaced;            // a process that brings exactly these is not capped by them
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
  uint32_t pid;
  char command[16]; // NUL-terminated, but any bytes
  uint64_t joined_ms;
  card_limits own;                             // what its own environment says
  uint32_t devices, estimated;                 // a bit for each device that it can see; whose overhead is an estimate
  struct snapshot_usage usage[LEDGER_DEVICES]; // in the order of snapshot.devices
};

// Large: allocate it once, and use it for many reads.
struct snapshot {
  bool of_pod;
  card_limits replaced; // what a card that is not listed will find in its entry
  unsigned device_count, process_count;
  struct snapshot_device devices[LEDGER_DEVICES];
  struct snapshot_process processes[LEDGER_SLOTS]; // live ones only
};

// On failure errno is ENOENT if there is no such file.
bool snapshot_read(const char *path, struct snapshot *snapshot, struct problem *problem);

extern const char *const kind_names[KINDS];

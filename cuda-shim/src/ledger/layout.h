// The ledger file's layout. Processes of every release share it, so no field may move or change its meaning without a
// new LEDGER_VERSION. Those marked "optional" are zero in a slot or a ledger of release 0.1.0, which ignores them.
#pragma once

#include "base/base.h"
#include "settings/card_limits.h"
#include "settings/uuid.h"

#define LEDGER_MAGIC UINT64_C(0x5244474c55504756) // "VGPULGDR"
enum { LEDGER_VERSION = 1, LEDGER_DEVICES = 16, LEDGER_SLOTS = 1024, LEDGER_REFUSALS = 4 };

// Charges are counted in units of 4 KiB, so that 32 bits hold 16 TiB.
typedef uint32_t units;
#define UNIT_BYTES UINT64_C(4096)

enum kind {
  KIND_LINEAR,
  KIND_MANAGED,
  KIND_POOL,
  KIND_VIRTUAL,
  KIND_ARRAY,
  KIND_GRAPH,
  KIND_VULKAN,
  KIND_OVERHEAD,
  KINDS
};

// Sixteen bytes that change together, by pair_swap.
struct __attribute__((aligned(16))) pair {
  uint64_t low, high;
};

enum counter {
  COUNT_REFUSALS,    // ours
  COUNT_DRIVER_OOMS, // the driver's own out-of-memory answers
  COUNT_BAD_FREES,   // repeated or wild
  COUNT_USERS,       // processes that made a context, a Vulkan device or an allocation
  COUNTERS
};

struct ledger_refusal {
  uint64_t time_ms; // since 1970; zero if the entry is unused
  uint64_t bytes, used_bytes;
  uint32_t pid, kind;
};

typedef uint64_t token_bucket; // see budget.h

// A group's compute time on one card. Instants are on the machine's monotonic clock.
struct ledger_budget {
  token_bucket bucket;
  uint64_t alone_until_ns;            // until then the card is taken to have no other busy user
  uint64_t timed_ns;                  // as `used_ns`, but also where the group has no limit
  uint64_t used_ns;                   // all the work so far
  uint64_t held_ns;                   // how long launches have waited, summed over threads
  uint64_t launcher;                  // the slot that last drew
  uint64_t emptied_ns;                // when a launch last found nothing to draw
  uint64_t longest_ns, longest_at_ns; // the longest launch of late, and when it ended
  uint32_t released_scale;            // release 0.1.0's own
  uint32_t share;                     // recent use, in SCALE_ONEths of the card
  uint64_t share_ms;                  // when that was so, since 1970

  // For whichever process next works out the share in use.
  struct utilisation_check {
    uint64_t at_ns, timed_ns, used_ns; // the last check, and the sums then
    uint64_t nvml_time_us;             // of NVML's newest sample
    uint64_t neighbour_ns;             // when another user was last seen at work
    uint64_t released[5];              // release 0.1.0's own
  } check;

  uint64_t service_ns; // see notice_turn; optional
  uint64_t drains_ns;  // when the work of its turn is expected to have ended; optional
  uint32_t percent;    // at which the bucket was last drawn on; optional
  uint32_t booted_s;   // when the monotonic clock began, since 1970; optional
};
enum { SCALE_ONE = 1 << 16 };

typedef uint32_t short_instant; // in microseconds; it wraps

// A group's processes on one card, as ranks of a gang: see pacing/gang.h.
struct ledger_rank {
  uint64_t overdue_ns;   // when one of its launches was last seen running for longer than it should
  uint32_t overdue_step; // before that rank's first launch that had not ended
  uint32_t step;         // of the rank that is furthest on
  uint64_t ganged_until_ns;
  uint16_t gang;                // the last that it was in
  uint8_t span_s;               // how long that was to last
  uint8_t flags;                // enum rank_flag
  short_instant drains;         // when its work is expected to have ended
  uint64_t rests_until_ns;      // when its limits will let it go
  short_instant held;           // when those or the turns last held it
  short_instant calls_siblings; // when an overdue kernel last seemed to wait for a rank on this card
  short_instant began, ended;   // its last long launch
};

struct __attribute__((aligned(64))) ledger_device {
  // Written by every admission.
  struct pair head; // low: total << 32 | the last change's charge; high: sequence << 16 | the last change's slot
  uint64_t counters[COUNTERS];

  uint64_t lift_ns; // added to the service of every group that draws on the budget; optional

  // Read by every admission.
  _Alignas(64) struct pair environment; // low: limits; high: epoch << 32 | joins
  card_limits live;                     // from set-limit, for this card alone
  card_limits installed;                // from vgpu.conf
  card_limits replaced;                 // the environment's, where set-limit overrode them in a busy group
  uint64_t card_bytes;
  struct pair uuid; // zero while the entry is free

  units peak;         // since the group was last idle
  units context_cost; // the least that a context has cost since the group was last idle; zero if unknown
  struct ledger_refusal refusals[LEDGER_REFUSALS];
  struct ledger_rank rank; // optional
  _Alignas(64) struct ledger_budget budget;
};

// One process's part of one card.
struct ledger_account {
  uint64_t pending; // calls so far << 32 | the units that calls in flight may yet give back
  uint32_t overdue; // the `calls so far` at which someone has already waited out those calls
  uint32_t epoch;   // of the environment's limits; zero if the process has not used this card
  units kinds[KINDS];
};

struct __attribute__((aligned(64))) ledger_slot {
  uint64_t ticket;      // the byte of the file that the owner keeps locked; zero while the slot is free
  uint64_t ready;       // equals the ticket once the fields below are the owner's
  uint64_t joined_ms;   // since 1970
  uint32_t pid;         // in the owner's namespace, for display only
  uint32_t nvml_pid;    // the PID by which NVML knows the owner; zero if not known
  uint16_t estimated;   // a bit for each device whose overhead is an estimate
  uint16_t epoch;       // of the header's environment; optional
  uint32_t alive_futex; // see liveness.h
  uint64_t unused;      // keep it zero
  char command[16];
  // Sequence << 32 | units. While this slot is a head's last change, the head has the newer figure. Others write these,
  // so they share no cache line with what the owner writes.
  uint64_t charges[LEDGER_DEVICES];
  struct ledger_account accounts[LEDGER_DEVICES];
};

enum ledger_flag {
  LEDGER_OF_POD = 1,  // its environment is a container's, and stays the same between processes
  LEDGER_OF_RUNS = 2, // all its processes so far were in runs inside it, so it has nothing of its own to show; optional
};

enum { ABANDONED = 0 }; // its members are to move to whichever ledger has its path

struct ledger_header {
  uint64_t magic;
  uint32_t version, flags;
  uint64_t identity;       // tells it from an earlier ledger at the same path; or ABANDONED
  card_limits live;        // from set-limit, for every card
  uint64_t saved_digest;   // of the saved .conf file, when it was last applied
  struct pair environment; // as a device's, for every card; optional
  _Alignas(64) uint64_t tickets;
  uint32_t slots_used;     // no slot at or past this has ever been claimed
  uint32_t export_changes; // changes when memory that others have imported may have lost its payer or its maker
  uint32_t cursor;         // the next slot to probe
  uint64_t overdue_ns;     // when a launch of the group's was last seen running for longer than it should
  uint64_t released_ns;    // when a launch was last let go after waiting
  uint64_t overdue_by_ns;  // for how long the launch at `overdue_ns` had been so; optional
  uint64_t outranked_ns;   // when a rank of a gang last found a higher priority on its card; optional
  uint64_t beside_ns;      // when a process last could not go singly beside a higher priority; optional
  struct ledger_device devices[LEDGER_DEVICES];
};

// How much of each recent stretch of time has been charged on one card: see timeline.h.
struct ledger_timeline {
  uint64_t cells[256];
};

struct ledger_file {
  struct ledger_header header;
  struct ledger_slot slots[LEDGER_SLOTS];
  struct ledger_timeline timelines[LEDGER_DEVICES];
};

_Static_assert(sizeof(struct ledger_file) == 1024128, "format 1 has this size");

static inline bool ledger_device_in_use(const struct ledger_device *device) {
  return LOAD(&device->uuid.low) | LOAD(&device->uuid.high);
}

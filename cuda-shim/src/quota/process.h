// All that this process knows of its quota. A forked child sees zeros, and starts afresh.
#pragma once

#include "base/lock.h"
#include "driver/nvml.h"
#include "ledger/history.h"
#include "ledger/member.h"
#include "ledger/priority.h"
#include "quota/quota.h"
#include "settings/path.h"

#include <errno.h>
#include <pthread.h>

// What a process has seen of a group's use on a card: see report.h.
struct entry_report {
  units highest_total; // since it last added to the history
  struct history_cell highest;
  uint32_t refusals;
  uint64_t reported_ms;
  uint64_t counted_ns; // when it last went through a large group's processes
  units unheld;        // what the total then had beyond what they held
};

// A card's entry in the ledger of one group.
struct ledger_entry {
  struct ledger_file *file;
  struct ledger_device *device;
  struct ledger_account *account;
  uint64_t identity;         // of the ledger
  uint64_t unreported_bytes; // unseen memory that others held at the last sample, and had yet to charge
  uint64_t unmoved_bytes;    // held by those that are still in the former ledger
  card_limits seen_limit;    // the memory limit that was in force at the last entry_change
  uint64_t seen_limit_bytes; // what that came to; no more than it does now, since a card's size only grows
  uint16_t index, slot;      // of the device, and of the process
  bool is_reported;
  uint8_t level; // its place on the path
  struct entry_report report;

  struct member *member;
  card_limits environment;          // the group's, as last seen: for the next ledger, if this one is overwritten
  const struct ledger_file *former; // the ledger that this one replaced, while others may be in it
  unsigned former_index;
};

// The PIDs by which NVML may know this process on a card.
struct candidates {
  struct listed_process *processes; // with their figures at the last clean sample
  unsigned count;
  uint64_t resident_bytes;       // ours at that sample; NO_FIGURE if there has been none
  struct process_list *everyone; // at that sample, while a Vulkan process has no candidate
  bool searching;                // the process is such a one, so its allocations are worth samples of their own
};

// What the others leave to a process on a card: see neighbours.h.
#define ROOM_UNBOUNDED INT64_MAX
struct room {
  int64_t bytes;            // beyond `charged_bytes`; ROOM_UNBOUNDED if no other's reserve bears on the process
  int64_t spare_bytes;      // the same, even then
  uint64_t shared_bytes;    // the least that is left of a limit with another's reserve, or a waiting job, under it
  uint64_t charged_bytes;   // the process's
  uint64_t free_bytes;      // the card's
  uint64_t passing_bytes;   // the most that may be about to come back
  uint64_t earliest_ask_ns; // of the others that are deciding on a lease; or zero
  uint64_t context_bytes;   // the least that a context has cost another process; or zero
  uint64_t cap;             // as in a notice
  uint64_t quiet_stamp;     // of the folder, if it is quiet
  int level;                // whose limit sets the room; NO_LEVEL if the card does
  bool is_quiet;            // no reserve bears on the process, and none is waited for; the figures are then not read
  bool is_awaited;          // as in a survey
};

// See lease.h.
struct lease {
  uint64_t bytes;
  uint64_t published_bytes[KINDS], raise_at_bytes[KINDS]; // its use, and the charge at which that is looked at again
  uint64_t pooled_bytes[KINDS];                           // allocated from pools
  uint64_t lower_pooled_at_bytes, raise_pooled_at_bytes;
  uint64_t pools_keep_bytes;
  uint64_t unlisted_bytes; // the card's use that NVML gave to no process, when last asked for managed memory's sake
  uint64_t chunk_bytes;    // taken beyond the need, last time
  uint64_t settle_ns;      // when the tick is to settle it; or zero
  uint64_t short_ns;       // when it could not have all that it wanted, if that was the last time
  uint64_t wait_again_ns;
  uint64_t peak_bytes;           // of the lease, since it was settled
  uint64_t lapsed_ns, active_ns; // when the tick last took back what was unused, and last saw new calls
  uint32_t tick_calls;
  unsigned reversals; // of the published use, from falling to rising, since it was settled
  bool has_fallen, is_asking;
  bool is_patient;  // what it asks for is within its reserve, and worth a longer wait
  bool was_refused; // the last claim that did not fit lacked only a lease

  struct room room; // as last seen
  uint64_t looked_ns, looked_free_bytes;
  uint32_t looked_calls;
};

// Every figure is a whole number of the ledger's units.
struct card {
  struct process *process;
  uint64_t charged_bytes;                                // in each ledger: all that is held, and the reservations
  uint64_t reserved_bytes, pending_bytes, exposed_bytes; // summed over the open claims
  uint64_t held_bytes[KINDS];
  uint64_t page_bytes;      // what the driver rounds an allocation up to
  uint64_t paused_until_ns; // new claims wait, while a sample is taken between calls; else zero
  uint32_t calls;           // claims opened so far
  uint32_t samplers;        // threads that are reading NVML's figure
  struct ledger_entry *entries_end;
  struct lease lease;
  struct ledger_entry entries[LEVELS_MAX]; // of the groups that the process has joined, outermost first

  unsigned number; // its place in process.cards
  struct uuid uuid;
  int nvml_index, environment_index;                     // by which files name it, and variables
  uint64_t known_bytes;                                  // its size, as far as this process knows
  bool in_use;                                           // the process has used the card, not only asked about it
  bool via_mps;                                          // its CUDA contexts are an MPS server's
  bool is_barred;                                        // its run was placed on other cards
  uint8_t reserve_levels[RUNS_MAX], reserve_level_count; // of the reserves that it is inside here, outermost first
  struct ledger_refusal refused;                         // the last that was explained

  struct turns *turns; // NULL until a compute limit or a priority is first in play on the card
  bool is_reviewed;    // by pacing_review, since it came into use
  bool is_unpaced;     // and no compute limit or priority was then in play on it
  bool was_unpaced;    // at some review

  // Measuring overhead.
  nvmlDevice_t nvml;
  uint64_t look_again_ns;            // for it, while NVML fails
  uint64_t unlisted_bytes;           // held, but in no figure of NVML's for this process: see exports.h
  uint64_t unverified_bytes;         // of the overhead, what stands only until the next sample
  uint64_t lasting_unverified_bytes; // how much of that may be pages of small arrays, which only a figure can rule out
  uint64_t low_bytes, high_bytes;    // the least and most that may have been resident while samplers were reading
  uint64_t samples, stale_before;    // samples begun; those before this one are out of date
  uint64_t sampled_ns;               // when the last was taken
  uint64_t sampled_used_bytes;       // the whole card's use then; NO_FIGURE if that sample needs confirming
  uint64_t sampled_group_bytes;      // and the group's
  uint64_t tick_cpu_ns;              // the CPU time of the process's other threads, at the last tick
  uint64_t balances[APIS];           // see view.c
  unsigned clients[APIS];            // made or being made
  uint64_t making_bytes;             // reserved for those being made
  uint64_t estimates_bytes;          // the estimates of those that are made
  bool has_unhooked_client;          // see unhooked.h
  bool unsearched;                   // there are clients, and NVML has not yet been searched for them
  bool is_estimated;                 // NVML has no figure that is surely this process's
  bool has_figure;                   // the last sample gave at least bounds for this process
  bool knows_siblings; // and no charge of the group's changed meanwhile, so `unreported_bytes` is all of it
  struct candidates candidates;
  uint64_t orphaned_bytes, least_orphan_bytes; // imported from the group, and let go by its exporter: see exports.h
};

#define EACH_ENTRY(entry, card)                                                                                        \
  for (__typeof__(*(card)->entries) *entry = (card)->entries, *entry##_end = (card)->entries_end;                      \
       entry != entry##_end; entry++)

// A process's place at one level of its path.
struct membership {
  struct member *member; // NULL while it has not joined
  card_limits general;   // these two are the ledger's, kept as `environment` is in an entry
  bool is_of_pod;
  bool has_failed;                 // and the user has been told
  uint64_t files_stamp;            // changes with the files of a user's limits
  struct priorities priorities;    // as last seen
  enum priority_setting left_over; // the priority that this process brought, if the group did not take it
  void *alone;                     // while it is the one member of a group that has no ledger: see ledger/alone.h
};

enum tick_state { TICK_NONE, TICK_ASLEEP, TICK_WORKING, TICK_STOPPED };

struct process {
  struct lock lock; // guards the cards, and the hooks' own tables
  _Alignas(64) unsigned card_count;
  struct member *member; // in the ledger through which exported memory is followed
  unsigned exports_level;
  refresh_function *refresh;
  bool nvml_held;
  bool is_reported; // some run on its path is
  int priority;     // of its whole path: -1 is low, 0 normal and 1 high
  uint32_t pid;
  uint32_t nvml_pid; // once it is certain
  uint32_t tick;     // an enum tick_state
  uint32_t last_tick_wanted;
  uint64_t swept_ns, logged_ns;
  struct pacer *pacers;
  bool collecting;   // some thread is reading the pacers' events
  uint32_t launched; // since the tick last found every pacer idle
  uint32_t wakes;    // of the tick; a futex
  uint64_t tick_wakes_ns;
  bool has_unseen_contexts; // it has had one that no hook saw made
  struct lock reviewing;    // for pacing_review; taken before the other two
  struct card cards[LEDGER_DEVICES];

  struct lock joining; // guards what follows; held across file operations, never across a driver call
  bool joined;
  enum join_status status;
  struct exported_memory *exports;
  uint32_t export_changes; // the ledger's count, at the last review
  uint64_t joined_ms;
  struct path *path;
  struct published_notice *notice;
  struct membership memberships[LEVELS_MAX];
};

// NULL if the host is out of memory.
struct process *this_process(void);

// File operations are cancellation points, and change errno, so a section puts both aside.
struct section {
  int cancel_state, saved_errno;
};

static inline struct section section_begin(void) {
  struct section section = {.saved_errno = errno};
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &section.cancel_state);
  return section;
}

static inline void section_end(struct section section) {
  pthread_setcancelstate(section.cancel_state, NULL);
  errno = section.saved_errno;
}

// One that holds the `joining` lock.
struct section process_enter(struct process *process);
void process_leave(struct process *process, struct section section);

// Drops dead processes from each ledger, as ledger_sweep, and joins a new one in place of any that has been lost.
void process_sweep(struct process *process, unsigned most_live);

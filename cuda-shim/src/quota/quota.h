// One process's part in its group's quota: all that the hooks, of any API, may use of it.
//
// A hook describes the request, claims room for it, calls the driver, and settles the claim. Functions named quota_…
// take the process's lock themselves. Those named claim_… and charge_… need it held, so that a hook can change its own
// tables in the same step.
#pragma once

#include "base/lock.h"
#include "ledger/layout.h"

// The unit in which a driver takes memory from the card, until it has been measured. Vulkan's never is.
#define USUAL_PAGE_BYTES (2 * MiB)

enum api { API_CUDA, API_VULKAN, API_NVML, APIS };

// A card as this process uses it. Valid for the life of the process, but not in a forked child.
struct card;

// Joining

enum join_status {
  JOIN_OK,
  JOIN_UNCOUNTED, // control is disabled, or there is no limit and no ledger to count in: pass every call through
  JOIN_FAILED,    // a limit would be lost, and the user has been told why: fail the API's initialisation
};

// Reads the settings and joins the group, if this process has not.
enum join_status quota_join(void);

// Whether any limit has been given to this process or its group.
bool quota_is_limited(void);

// Whether NVML knows a card by this UUID, or this process has used it through CUDA.
bool quota_knows(const struct uuid *uuid);

// Joins, and finds the card. Slow: keep the result. `card_bytes` and `index` are
// used only where NVML does not know the card; the index may be NO_INDEX.
enum join_status quota_card(const struct uuid *uuid, uint64_t card_bytes, int index, struct card **card);

// For an API that can use this much of the card, which may be more than NVML sees.
void quota_card_holds(struct card *card, uint64_t bytes);

// For a card whose CUDA contexts an MPS server makes, and one whose page has been measured.
void quota_set_mps(struct card *card);
void quota_set_page(struct card *card, uint64_t bytes);

// Notes that the process uses this card, and starts the tick if it is not running.
void quota_use_card(struct card *card);

// The process's lock. It is there once the process has joined, and is held for a few instructions at a time.
struct lock *quota_lock(void);

// What an API's hooks do when the figures must be fresh: ask the driver what it keeps, and perhaps trim that.
enum trim {
  TRIM_NOTHING,
  TRIM_POOLS, // not graphs' memory, which their next launch would need again
  TRIM_ALL,
};
typedef void refresh_function(struct card *card, enum trim trim);
void quota_on_refresh(refresh_function *refresh);

// Claims

static inline uint64_t whole_units(uint64_t bytes) { return round_up(bytes, UNIT_BYTES); }

// A call that may take or free memory, from before it reaches the driver until it is settled.
struct claim {
  struct card *card;
  enum kind kind;
  uint64_t reserved_bytes; // charged to the group meanwhile
  uint64_t pending_bytes;  // what others are told may yet come back
  uint64_t exposed_bytes;  // the most that the call can change
};

// Before an allocation of known cost. False is a refusal, already counted and logged.
bool quota_reserve(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes);

// The same for memory of our own, which is not worth making room for. False is no refusal.
bool quota_try_reserve(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes);

// After it: the reservation becomes a charge of its kind, or is given back.
void quota_commit(struct claim *claim);
void quota_cancel(struct claim *claim);

// Around a free of what was committed with the same kind and size. Memory that `may_stay`, with an importer, is
// overhead until a sample has shown whether it did.
void quota_begin_free(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes);
void quota_end_free(struct claim *claim, bool may_stay);

// Before a call that may free all that the process holds on the card. End it with quota_cancel.
void quota_begin_free_all(struct claim *claim, struct card *card);

// For a call whose cost is known only afterwards: opens a claim that reserves the most that it can take, if that fits
// at once.
bool claim_try(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes);

// Does all that could make room, and reserves `bytes` for a call that can take up to `worst_bytes`. False is not yet a
// refusal.
bool quota_make_room(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes, uint64_t worst_bytes);

// Opens a claim that reserves nothing, as for a free, which may give back `pending_bytes`.
void claim_open(struct claim *claim, struct card *card, enum kind kind, uint64_t pending_bytes, uint64_t exposed_bytes);
void claim_close(struct claim *claim);

// Closes the claim of a free that gave back this much.
void claim_refund(struct claim *claim, uint64_t bytes);

// Charges what the call really cost in place of the reservation, and closes the claim. A cost that does not fit is
// charged all the same, since the card has given it up, and the claim stays open: undo the call, then close it.
bool claim_settle(struct claim *claim, uint64_t cost_bytes);

// Gives the reservation back, and closes the claim.
void claim_cancel(struct claim *claim);

// Whether no other call of this process's that may move memory is in flight on the card.
bool claim_is_alone(const struct claim *claim);

// For a reading of the whole card's memory around the claim's call. If this gives the same before and after, and not
// zero, no other call of the group's has disturbed the reading.
uint64_t claim_quiet_mark(const struct claim *claim);

// Counts, records and logs a refusal. `charged_bytes` of it are still charged, and about to be undone.
void quota_refuse(struct card *card, enum kind kind, uint64_t bytes, uint64_t charged_bytes);

void quota_count(struct card *card, enum counter counter);

// For a call that the driver has answered with out-of-memory, while its claim is still open. Inside a reserve the room
// is ours, and can only be passing through other hands: a dead process's, or a neighbour's trial. True after a pause,
// if the call is to be made again. `*since_ns` begins as zero.
bool quota_await_card(struct claim *claim, uint64_t *since_ns);

// Counts that answer once it is final and the claim is closed, and says who holds the card. Zero bytes is a context.
void quota_ran_out(struct card *card, uint64_t bytes);

// Charges that change without a claim

uint64_t charge_of_kind(const struct card *card, enum kind kind);
bool charge_is_past_limit(const struct card *card);

// What is allocated from a card's pools, as it changes, and what they keep even when nothing is. They may give back all
// the rest with no call that we see.
void charge_pooled(struct card *card, enum kind kind, int64_t bytes);
void charge_pools_keep(struct card *card, uint64_t bytes);

// For what the driver took or gave back by itself.
void charge_correct(struct card *card, enum kind kind, int64_t bytes);

// Turns a charge into overhead, for memory that the driver may or may not keep. NVML's next sample will tell.
void charge_as_unverified(struct card *card, enum kind kind, uint64_t bytes);

// Says how much of that stays charged where NVML has no figure: pages that small arrays may be using.
void charge_keep_unverified(struct card *card, uint64_t bytes);

// Takes from the overhead what is now known to have gone, or to be another kind's.
void charge_withdraw_overhead(struct card *card, uint64_t bytes);
bool charge_overhead_is_estimated(const struct card *card);

// Takes NVML's sample now, if at least this much is unverified and a sample can settle it. Zero takes one regardless.
void quota_verify(struct card *card, uint64_t least_bytes);

// Memory that is exported to other processes: see exports.h

struct exported_memory;

// Takes over the charge for memory that was just exported to `fd`. `*export` is NULL the first time, and stays so if
// the memory can't be followed: the charge is then still the caller's.
void quota_export(struct exported_memory **export, struct card *card, uint64_t bytes, int fd);

// NULL if the memory is not this group's.
struct exported_memory *quota_import(int fd);
struct card *quota_export_card(const struct exported_memory *export);

// When the handle that was exported or imported has gone.
void quota_drop_export(struct exported_memory *export, bool exporter);

// Queries

// The one view.
struct view {
  bool limited; // by a limit, or by others' reserves; if not, show the driver's own figures
  bool denied;  // the limit is zero
  uint64_t total_bytes;
  uint64_t free_bytes;     // in whole pages, so that one block of this size can be had
  uint64_t unusable_bytes; // unused, but less than a page
};

// Give the driver's own figures. With NO_FIGURE for the free one the view is cheap, but takes in unseen memory only at
// each tick.
struct view quota_view(struct card *card, enum api api, uint64_t total_bytes, uint64_t free_bytes);

// One of the group's processes on a card.
struct holder {
  uint32_t pid;                     // in its own namespace
  uint32_t nvml_pid;                // under which NVML has a figure for it alone; zero if none is known
  uint32_t apis;                    // a bit for each that it seems to use
  uint64_t bytes, managed_bytes;    // all that it is charged, and that part of it
  uint64_t measured_overhead_bytes; // zero if its overhead is an estimate
};

// Finds the next, starting from `*cursor`, which begins at zero. False at the end.
bool quota_next_holder(struct card *card, unsigned *cursor, struct holder *holder);

// Contexts and Vulkan devices

// A CUDA context or a Vulkan device: something that costs overhead, by which NVML comes to list this process.
struct client {
  struct claim claim;
  enum api api;
  bool first;                     // of its API on this card, in this process
  bool grew;                      // the process's overhead rose by more than was reserved
  int trial;                      // see first_context.h
  struct process_list *before;    // NVML's view before it was made
  uint64_t used_before_bytes;     // and the whole card's use, or NO_FIGURE
  uint64_t quiet_mark;            // see claim_quiet_mark
  uint64_t resident_before_bytes; // the process's
  uint64_t overhead_before_bytes;
  uint64_t card_used_bytes;    // the whole card's use afterwards, if the caller can tell: for where NVML can't
  uint64_t listed_after_bytes; // the sum of NVML's figures for processes
  uint64_t estimate_bytes;     // its overhead, where that can't be measured
};

// Before making one. False is a refusal.
bool quota_client_begin(struct client *client, struct card *card, enum api api);

// After the driver's call. Starts the tick and reconciles. False is a refusal: the client took the group past its
// limit, so destroy it, call quota_client_gone and report out of memory.
bool quota_client_end(struct client *client, bool made);

// After destroying one that was made.
void quota_client_gone(struct card *card, enum api api, uint64_t estimate_bytes);

// For a context that was made by a call that we did not see. Gives its estimate.
uint64_t quota_client_adopt(struct card *card);

// Whether NVML has yet to show which PID is this Vulkan process, which its allocations can give away: and it has grown
// by SEARCH_STEP_BYTES since the last look, or it may be one of those that are listed already.
#define SEARCH_STEP_BYTES (16 * MiB)
bool quota_search_is_due(struct card *card);
bool quota_may_be_listed(struct card *card);

// Searches, just after an allocation. False is a refusal: the process was found to hold so much unseen memory that the
// allocation of `bytes` took the group past its limit, so free it. Give zero for one that is freed anyway.
bool quota_search(struct card *card, uint64_t bytes);

// APIs whose memory no hook sees, as OpenGL's

// Before a call by which the driver may have NVML list this process. Only the first does anything.
void quota_unhooked_begin(void);

// After a context was made. Joins, and from now on charges NVML's figure on each card that lists the process. Say
// whether the context is known to be on some card: only then can a new PID of the host's be taken for this process.
// `card` is NULL unless the API says which.
void quota_unhooked_made(bool is_on_a_card, const struct uuid *card);

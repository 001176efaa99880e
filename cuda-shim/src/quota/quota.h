// One process's part in its group's quota: what the hooks of every API call.
#pragma once

#include "ledger/layout.h"

// The unit in which a driver takes memory from the card, until it has been measured. Vulkan's never is.
#define USUAL_PAGE_BYTES (2 * MiB)

enum api { API_CUDA, API_VULKAN, API_NVML, APIS };

// A card as this process uses it. Valid for the life of the process, but not in a forked child.
struct card;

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

// A reservation, from before a driver call until it is settled.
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

// After it: the reservation becomes a holding, or is given back.
void quota_commit(struct claim *claim);
void quota_cancel(struct claim *claim);

// Around a free of what was committed with the same kind and size. Memory that `may_stay`, with an importer, is
// overhead until a sample has shown whether it did.
void quota_begin_free(struct claim *claim, struct card *card, enum kind kind, uint64_t bytes);
void quota_end_free(struct claim *claim, bool may_stay);

void quota_count(struct card *card, enum counter counter);

// The one view.
struct view {
  bool limited; // if not, show the driver's own figures
  uint64_t total_bytes;
  uint64_t free_bytes;     // in whole pages, so that one block of this size can be had
  uint64_t unusable_bytes; // unused, but less than a page
};

// Give the driver's own figures. With NO_FREE_FIGURE the view is cheap, but takes in unseen memory only at each tick.
#define NO_FREE_FIGURE UINT64_MAX
struct view quota_view(struct card *card, enum api api, uint64_t total_bytes, uint64_t free_bytes);

// One of the group's processes on a card.
struct holder {
  uint32_t pid;                  // in its own namespace
  uint32_t nvml_pid;             // under which NVML has a figure for it alone; zero if none is known
  uint32_t apis;                 // a bit for each that it seems to use
  uint64_t bytes, managed_bytes; // all that it is charged, and that part of it
};

// Finds the next, starting from `*cursor`, which begins at zero. False at the end.
bool quota_next_holder(struct card *card, unsigned *cursor, struct holder *holder);

// Whether NVML has yet to show which PID is this Vulkan process, which its allocations can give away: and it has grown
// by SEARCH_STEP_BYTES since the last look, or it may be one of those that are listed already.
#define SEARCH_STEP_BYTES (16 * MiB)
bool quota_search_is_due(struct card *card);
bool quota_may_be_listed(struct card *card);

// Searches, just after an allocation. False is a refusal: the process was found to hold so much unseen memory that the
// allocation of `bytes` took the group past its limit, so free it. Give zero for one that is freed anyway.
bool quota_search(struct card *card, uint64_t bytes);

// A CUDA context or a Vulkan device: something that costs overhead, by which NVML comes to list this process.
struct client {
  struct claim claim;
  enum api api;
  bool first;                     // of its API on this card, in this process
  bool grew;                      // the process's overhead rose by more than was reserved
  int trial;                      // see first_context.h
  struct process_list *before;    // NVML's view before it was made
  uint64_t used_before_bytes;     // and the whole card's use, or NO_FIGURE
  uint64_t quiet_mark;            // see room.h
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

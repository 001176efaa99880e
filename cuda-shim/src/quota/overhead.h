// Overhead: charging what the driver holds for this process beyond what the hooks saw.
// Each of these takes the process's lock itself.
#pragma once

#include "quota/process.h"

// Brings pools and exported memory up to date; `trim` first gives back what the driver keeps unused.
void overhead_refresh(struct card *card, enum trim trim);

// The whole card's use, or NO_FIGURE.
uint64_t overhead_card_used(struct card *card);

// For the caller to free. NULL if NVML does not know the card, or gives no list.
struct process_list *overhead_process_list(struct card *card);

enum sample {
  SAMPLE_UNSAFE,    // as the next, and within them the group may be past its limit
  SAMPLE_DISTURBED, // by a call of this process's: it gave only bounds
  SAMPLE_ESTIMATED, // NVML has no figure that is surely this process's
  SAMPLE_MEASURED,
};

// `client` is NULL unless one has just been made: its estimate is then added, as far as NVML's figure allows.
enum sample overhead_reconcile(struct card *card, struct client *client);

// For a query. If the process's own calls leave the answer open, it pauses them and looks again. False if the figures
// may still be out of date, its own or a sibling's.
bool overhead_reconcile_fully(struct card *card);

// Pauses the process's calls only if the limit is at stake. Spares the process lists, which take the driver's widest
// locks, if the last sample is younger than this and neither the card's use nor the group's has moved since.
void overhead_reconcile_if_moved(struct card *card, uint64_t oldest_ns);

// Adds to the overhead, or takes from it, by estimate. The process's lock must be held.
void overhead_adjust(struct card *card, int64_t bytes);

// Which of the PIDs that NVML lists is this process. In a container they may be the host's.
// The process's lock must be held.
#pragma once

#include "quota/process.h"

// NVML's figure for this process lies within these.
struct figure {
  bool known;  // if not, there are no bounds
  bool single; // one PID is left
  bool shared; // that PID is a sibling's too, so its figure is of no use
  uint64_t least_bytes, most_bytes;
};

// Takes as candidates the PIDs that joined the list `which` while this process made its first client. `before` may be
// NULL if it was not seen made.
void own_pid_begin(struct card *card, const struct process_list *before, const struct process_list *after,
                   uint32_t which);

// Drops the candidates that have not followed this process's allocations. `resident_bytes` is NO_FIGURE if allocations
// overlapped the process list.
struct figure own_pid_figure(struct card *card, const struct process_list *list, uint64_t resident_bytes);

// This process's figure in an earlier process list; zero if it has none there.
uint64_t own_pid_bytes_in(const struct card *card, const struct process_list *list);

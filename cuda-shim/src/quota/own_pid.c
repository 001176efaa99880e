#include "quota/own_pid.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#define LEAST_CONTEXT_BYTES (64 * MiB)

static void name_pid(struct card *card, uint32_t pid) {
  EACH_ENTRY (entry, card) STORE(&entry->member->slot->nvml_pid, pid);
}

static void set_own_pid(struct card *card, uint32_t pid) { name_pid(card, card->process->nvml_pid = pid); }

static bool is_claimed(const struct card *card, uint32_t pid) {
  EACH_ENTRY (entry, card)
    if (ledger_has_nvml_pid(entry->file, pid, entry->member->slot)) return true;
  return false;
}

// gVisor gives this version whatever the host's kernel is.
static bool in_gvisor(void) {
  static int known;
  struct utsname system;
  if (!LOAD(&known))
    STORE(&known, !uname(&system) && !strcmp(system.version, "#1 SMP Sun Jan 10 15:06:54 PST 2016") ? 1 : -1);
  return LOAD(&known) > 0;
}

// A sandbox's PID, or an MPS server's, also comes with our first context and follows our allocations, but its figure is
// everyone's. PID 1 is a sandbox's, unless it is ours: no host's init uses a GPU.
static bool could_be_ours(const struct card *card, uint32_t pid) {
  return !in_gvisor() && (pid == card->process->pid || (pid != 1 && !card->via_mps));
}

static bool is_listed(const struct process_list *list, uint32_t pid, uint32_t which) {
  const struct listed_process *listed = process_list_find(list, pid);
  return listed && (listed->lists & which);
}

static bool clear_candidates(struct candidates *candidates, unsigned room) {
  free(candidates->processes);
  candidates->count = 0;
  return (candidates->processes = malloc((room + 1) * sizeof *candidates->processes));
}

// A first context that brings no new PID has joined one that stands for several processes. Naming it in our slot tells
// any sibling that has taken it for its own.
static void name_shared_pid(struct card *card, const struct process_list *before, const struct process_list *after) {
  uint32_t pid = 0, grown = 0;
  for (const struct listed_process *now = after->processes; now < after->processes + after->count; now++) {
    const struct listed_process *was = process_list_find(before, now->pid);
    if (was && now->bytes >= was->bytes + LEAST_CONTEXT_BYTES) pid = now->pid, grown++;
  }
  if (grown == 1 && could_be_ours(card, pid)) name_pid(card, pid);
}

void own_pid_begin(struct card *card, const struct process_list *before, const struct process_list *after,
                   uint32_t which) {
  struct candidates *candidates = &card->candidates;
  if (card->process->nvml_pid || candidates->count || !after || in_gvisor()) return;
  // On the host our PID may be another process's, but hardly one that was listed at this very moment.
  uint32_t own = card->process->pid;
  bool own_listed = is_listed(after, own, which);
  if (before && own_listed && !is_listed(before, own, which)) return set_own_pid(card, own);

  if (!clear_candidates(candidates, after->count)) return;
  candidates->resident_bytes = NO_FIGURE;
  for (unsigned i = 0; i < after->count && (before || !own_listed); i++) {
    const struct listed_process *listed = &after->processes[i];
    if ((listed->lists & which) && !is_listed(before, listed->pid, which) && could_be_ours(card, listed->pid))
      candidates->processes[candidates->count++] = *listed;
  }
  // With nothing else to go by, our own PID is the one candidate.
  if (!candidates->count && own_listed) candidates->processes[candidates->count++] = *process_list_find(after, own);
  if (!candidates->count && before && which == LIST_COMPUTE) name_shared_pid(card, before, after);
}

static bool may_be_this_renderer(const struct card *card, const struct listed_process *listed) {
  return (listed->lists & LIST_GRAPHICS) && listed->bytes && could_be_ours(card, listed->pid) &&
         !is_claimed(card, listed->pid);
}

// Whether a process moved just as we did, or appeared when we allocated.
static bool moved_with_us(const struct listed_process *was, const struct listed_process *now, int64_t ours) {
  if (llabs(ours) < (int64_t)USUAL_PAGE_BYTES) return false;
  return was ? llabs((int64_t)(now->bytes - was->bytes) - ours) <= llabs(ours) / 16 : ours > 0;
}

// A Vulkan device need bring no new PID: OpenGL may have had the process listed before, or the driver may list it only
// later. Then anyone in the graphics list could be us, so it takes a close match to make a candidate.
static void search(struct card *card, const struct process_list *list, uint64_t resident_bytes) {
  struct candidates *candidates = &card->candidates;
  if (!clear_candidates(candidates, list->count)) return;
  int64_t ours = candidates->everyone ? resident_bytes - candidates->resident_bytes : 0;
  for (const struct listed_process *now = list->processes; now < list->processes + list->count; now++) {
    if (!may_be_this_renderer(card, now)) continue;
    const struct listed_process *was = process_list_find(candidates->everyone, now->pid);
    if (now->bytes >= resident_bytes && (now->pid == card->process->pid || moved_with_us(was, now, ours)))
      candidates->processes[candidates->count++] = *now;
  }
  free(candidates->everyone);
  candidates->everyone = candidates->count ? NULL : process_list_copy(list);
  candidates->resident_bytes = resident_bytes;
}

bool quota_may_be_listed(struct card *card) {
  card_lock(card);
  const struct process_list *everyone = card->candidates.searching ? card->candidates.everyone : NULL;
  bool may = false;
  for (unsigned i = 0; everyone && !may && i < everyone->count; i++)
    may = may_be_this_renderer(card, &everyone->processes[i]);
  card_unlock(card);
  return may;
}

// Modules and the like move the figure too, so only one that did not rise with our allocations is ruled out. A closer
// match proves nothing: a neighbour may be running the same program.
static bool follows(int64_t ours, int64_t theirs) { return ours <= 0 || theirs >= ours - ours / 16; }

// A candidate whose context was still being made when ours was done seems to follow any first allocation. One that
// moved by exactly that shows what a finished context looked like; this gives the least that ours can then have been.
static uint64_t smallest_finished_context(const struct candidates *candidates, const struct process_list *list,
                                          int64_t ours) {
  uint64_t least = UINT64_MAX;
  for (const struct listed_process *was = candidates->processes; was < candidates->processes + candidates->count;
       was++) {
    const struct listed_process *now = process_list_find(list, was->pid);
    if (now && (int64_t)(now->bytes - was->bytes) == ours) least = min64(least, was->bytes);
  }
  return ours > 0 && !candidates->resident_bytes && least != UINT64_MAX ? least / 4 * 3 : 0;
}

static void narrow(struct card *card, const struct process_list *list, uint64_t resident_bytes) {
  struct candidates *candidates = &card->candidates;
  bool clean = resident_bytes != NO_FIGURE;
  int64_t ours = clean && candidates->resident_bytes != NO_FIGURE ? resident_bytes - candidates->resident_bytes : 0;
  // A lone candidate is given up only on strong evidence: not every charge shows in the figure at once.
  bool lone = candidates->count == 1, followed = false;
  uint64_t finished_bytes = smallest_finished_context(candidates, list, ours);
  unsigned kept = 0;
  for (const struct listed_process *was = candidates->processes; was < candidates->processes + candidates->count;
       was++) {
    const struct listed_process *now = process_list_find(list, was->pid);
    if (!now || was->bytes < finished_bytes || (!lone && is_claimed(card, now->pid))) continue;
    followed = follows(ours, now->bytes - was->bytes);
    // A small rise may have been served from pages that the driver had kept.
    if (followed || (lone ? now->bytes >= resident_bytes : ours < (int64_t)(32 * MiB)))
      candidates->processes[kept++] = clean ? *now : *was;
  }
  candidates->count = kept;
  if (clean) candidates->resident_bytes = resident_bytes;
  if (kept == 1 && (!lone || (ours > 0 && followed))) set_own_pid(card, candidates->processes[0].pid);
}

// Zero unless there is just one.
static uint32_t only_pid(const struct card *card) {
  return card->process->nvml_pid       ? card->process->nvml_pid
         : card->candidates.count == 1 ? card->candidates.processes->pid
                                       : 0;
}

uint64_t own_pid_bytes_in(const struct card *card, const struct process_list *list) {
  const struct listed_process *listed = process_list_find(list, only_pid(card));
  return listed ? listed->bytes : 0;
}

struct figure own_pid_figure(struct card *card, const struct process_list *list, uint64_t resident_bytes) {
  struct figure figure = {.least_bytes = UINT64_MAX};
  struct candidates *candidates = &card->candidates;
  if (!list) return STORE(&candidates->searching, false), figure;
  if (!card->process->nvml_pid && candidates->count)
    narrow(card, list, resident_bytes);
  else if (!card->process->nvml_pid && card->clients[API_VULKAN] && resident_bytes != NO_FIGURE)
    search(card, list, resident_bytes);
  STORE(&candidates->searching, !card->process->nvml_pid && !candidates->count && candidates->everyone && !in_gvisor());

  // Processes in two containers may each be listed under the same PID of their own.
  struct listed_process only = {.pid = only_pid(card)};
  if ((figure.shared = only.pid && only.pid != card->process->pid && is_claimed(card, only.pid))) return figure;
  const struct listed_process *possible = only.pid ? &only : candidates->processes;
  unsigned count = only.pid ? 1 : candidates->count;
  for (unsigned i = 0; i < count; i++) {
    const struct listed_process *listed = process_list_find(list, possible[i].pid);
    figure.least_bytes = min64(figure.least_bytes, listed ? listed->bytes : 0);
    figure.most_bytes = max64(figure.most_bytes, listed ? listed->bytes : 0);
  }
  figure.known = count && figure.least_bytes; // some drivers list every process at zero
  figure.single = figure.known && count == 1;
  return figure;
}

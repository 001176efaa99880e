#include "quota/unhooked.h"
#include "base/wiped.h"
#include "quota/charges.h"
#include "quota/overhead.h"
#include "quota/own_pid.h"
#include "quota/tick.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_CARDS = 64 };

struct watched_card {
  nvmlDevice_t nvml;
  struct uuid uuid;
  struct process_list *before; // from before the driver could have listed this process
  uint64_t used_bytes;         // the whole card's, when its list was last read
  bool guessed;                // its PIDs are only candidates, so the process's own may yet appear
  bool charged;                // it is in use now, and the tick reconciles it like any other
};

// A forked child sees zeros, and watches for itself.
struct watch {
  pthread_mutex_t mutex; // held across NVML's calls
  bool begun, made, compared;
  uint32_t likely_pid; // the only one that NVML came to list while this process made its first context
  unsigned count;
  struct watched_card cards[MOST_CARDS];
};

static void *region;

struct visit {
  struct watch *watch;
  struct section section;
};

static bool enter(struct visit *visit) {
  if (!this_process() || !(visit->watch = wiped_region(&region, sizeof *visit->watch))) return false;
  visit->section = section_begin();
  pthread_mutex_lock(&visit->watch->mutex);
  return true;
}

static void leave(const struct visit *visit) {
  pthread_mutex_unlock(&visit->watch->mutex);
  section_end(visit->section);
}

static void begin(struct watch *watch, struct process *process) {
  if (watch->begun) return;
  watch->begun = true;
  for (unsigned index = 0, count = min64(nvml_card_count(&process->nvml_held), MOST_CARDS); index < count; index++) {
    struct watched_card *card = &watch->cards[watch->count];
    if (!(card->nvml = nvml_card_at(index, &card->uuid))) continue;
    card->before = process_list_read(card->nvml);
    card->used_bytes = NO_FIGURE;
    watch->count++;
  }
}

static bool is_newcomer(const struct watched_card *card, const struct process_list *list, uint32_t pid) {
  return process_list_find(list, pid) && !process_list_find(card->before, pid);
}

// Which of the newcomers is this process is for own_pid.c to say, as after any first context.
static void charge_on(struct watched_card *watched, const struct process_list *list, uint32_t which) {
  struct card *card;
  watched->charged = true;
  if (quota_card(&watched->uuid, 0, NO_INDEX, &card) != JOIN_OK) return;
  card_lock(card);
  if (watched->guessed) card->candidates.count = 0;
  card->has_unhooked_client = true;
  own_pid_begin(card, watched->before, list, which);
  watched->guessed = !card->process->nvml_pid;
  card_unlock(card);
  overhead_reconcile(card, NULL);
  quota_use_card(card);
}

// The lists take the driver's widest locks, so one is read only if the card's use has moved.
static void review(struct watch *watch, const struct process *process) {
  for (struct watched_card *card = watch->cards; card < watch->cards + watch->count; card++) {
    if (card->charged && !card->guessed) continue;
    uint64_t used_bytes = nvml_used_bytes(card->nvml, 0);
    if (used_bytes != NO_FIGURE && used_bytes == card->used_bytes) continue;
    struct process_list *list = process_list_read(card->nvml);
    card->used_bytes = list ? used_bytes : NO_FIGURE;
    uint32_t pid = LOAD(&process->nvml_pid);
    if (!pid) pid = is_newcomer(card, list, getpid()) ? (uint32_t)getpid() : card->guessed ? 0 : watch->likely_pid;
    const struct listed_process *own = process_list_find(list, pid);
    if (own) {
      list->processes[0] = *own;
      list->count = 1;
      charge_on(card, list, LIST_COMPUTE | LIST_GRAPHICS);
    }
    free(list);
  }
}

// Where NVML lists the host's PIDs, this process is among those that joined a graphics list since the watch began. Any
// of them may be it, so unless its card is known, it is surely on one only if all of them are.
static void compare_lists(struct watch *watch, const struct uuid *known) {
  struct process_list *lists[MOST_CARDS];
  bool lacks_one[MOST_CARDS] = {0}, several = false;
  uint32_t pid = 0;
  for (unsigned i = 0; i < watch->count; i++)
    lists[i] = !known || uuid_equal(known, &watch->cards[i].uuid) ? process_list_read(watch->cards[i].nvml) : NULL;
  for (unsigned i = 0; i < watch->count; i++) {
    for (unsigned at = 0; watch->cards[i].before && lists[i] && at < lists[i]->count; at++) {
      const struct listed_process *listed = &lists[i]->processes[at];
      if (!(listed->lists & LIST_GRAPHICS) || !is_newcomer(&watch->cards[i], lists[i], listed->pid)) continue;
      several |= pid && pid != listed->pid;
      pid = listed->pid;
      for (unsigned other = 0; other < watch->count; other++)
        lacks_one[other] |= !is_newcomer(&watch->cards[other], lists[other], pid);
    }
  }
  if (!several) watch->likely_pid = pid;
  for (unsigned i = 0; i < watch->count; i++) {
    if (pid && !lacks_one[i]) charge_on(&watch->cards[i], lists[i], LIST_GRAPHICS);
    free(lists[i]);
  }
}

// Such a process may have been listed before the watch began, and every newcomer is then a neighbour.
static bool has_hooked_client(struct process *process) {
  bool has = false;
  lock_take(&process->lock);
  for (unsigned i = 0; i < LOAD(&process->card_count); i++)
    has |= process->cards[i].clients[API_CUDA] || process->cards[i].clients[API_VULKAN];
  lock_drop(&process->lock);
  return has;
}

void quota_unhooked_begin(void) {
  struct visit visit;
  if (!enter(&visit)) return;
  begin(visit.watch, this_process());
  leave(&visit);
}

void quota_unhooked_made(bool is_on_a_card, const struct uuid *card) {
  struct visit visit;
  if (!enter(&visit)) return;
  struct watch *watch = visit.watch;
  struct process *process = this_process();
  begin(watch, process);
  if (watch->count && quota_join() == JOIN_OK) {
    review(watch, process);
    if (is_on_a_card && !watch->compared && !LOAD(&process->nvml_pid) && !has_hooked_client(process))
      compare_lists(watch, card);
    watch->compared |= is_on_a_card;
    watch->made = true;
    tick_start(process);
  }
  leave(&visit);
}

void unhooked_review(struct process *process) {
  struct visit visit;
  if (!LOAD(&region) || !enter(&visit)) return;
  if (visit.watch->made) review(visit.watch, process);
  leave(&visit);
}

#include "machine/survey.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_ITEMS = 1 << 15 };

// Adds a zeroed item to an array that doubles as it fills. NULL if there is no room for it.
static void *append(void *pointer, size_t *count, size_t item_bytes) {
  char **items = pointer;
  if (*count == MOST_ITEMS) return NULL;
  if (!(*count & (*count - 1))) {
    char *larger = realloc(*items, max64(2 * *count, 1) * item_bytes);
    if (!larger) return NULL;
    *items = larger;
  }
  return memset(*items + (*count)++ * item_bytes, 0, item_bytes);
}
#define APPEND(items, count) append(&(items), &(count), sizeof *(items))

// Every kind of item begins with its id.
static int by_id(const void *a, const void *b) {
  uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
  return (first > second) - (first < second);
}
#define SORT(items, count) (count ? qsort(items, count, sizeof *(items), by_id) : (void)0)
#define FIND(id, items, count) (count ? bsearch(&(id), items, count, sizeof *(items), by_id) : NULL)

static bool has_card(const struct survey *survey, const struct notice_cards *cards, uint32_t among) {
  for (unsigned i = 0; i < cards->count; i++)
    if ((among >> i & 1) && uuid_equal(&cards->uuids[i], &survey->uuid)) return true;
  return false;
}

static struct surveyed_reserve *add_reserve(struct survey *survey, uint64_t id, memory_limit size, uint64_t enclosing) {
  struct surveyed_reserve *reserve = id && size ? APPEND(survey->reserves, survey->reserve_count) : NULL;
  if (!reserve) return NULL;
  reserve->id = id;
  reserve->bytes = memory_bytes(size, survey->card_bytes);
  reserve->enclosing = enclosing;
  return reserve;
}

static void add_process(struct survey *survey, const struct seen_notice *seen) {
  const struct process_notice *notice = &seen->notice.process;
  struct group_ids groups = {.count = notice->group_count};
  memcpy(groups.ids, notice->groups, sizeof groups.ids);
  uint64_t innermost = 0;
  for (const struct notice_reserve *each = notice->reserves; each < notice->reserves + notice->reserve_count; each++) {
    if (!has_card(survey, &notice->placed, each->cards)) continue;
    struct surveyed_reserve *reserve = add_reserve(survey, groups.ids[each->level], each->size, innermost);
    if (!reserve) continue;
    reserve->groups = groups;
    reserve->groups.count = each->level + 1;
    reserve->is_kept = true;
    innermost = reserve->id;
  }

  const struct notice_use *use = notice->uses, *end = use + notice->use_count;
  while (use < end && !uuid_equal(&use->uuid, &survey->uuid)) use++;
  struct surveyed_process *process = use < end ? APPEND(survey->processes, survey->process_count) : NULL;
  if (!process) return;
  const struct notice_header *header = &seen->notice.header;
  *process = (struct surveyed_process){.id = header->id,
                                       .pid_namespace = header->pid_namespace,
                                       .pid = header->pid,
                                       .nvml_pid = notice->nvml_pid,
                                       .uid = seen->uid,
                                       .groups = groups,
                                       .reserve = innermost,
                                       .is_current = survey->has_turned,
                                       .use = *use};
}

static void add_launcher(struct survey *survey, const struct seen_notice *seen) {
  const struct launcher_notice *notice = &seen->notice.launcher;
  bool is_kept = has_card(survey, &notice->held, UINT32_MAX);
  // One that waits may give up the cards that it holds, and claim this one.
  bool may_come =
      notice->state == LAUNCHER_WAITING && (!notice->allowed.count || has_card(survey, &notice->allowed, UINT32_MAX));
  if (!is_kept && !may_come) return;
  struct surveyed_reserve *reserve = add_reserve(survey, notice->group, notice->size, notice->enclosing);
  if (!reserve) return;
  struct group_ids *groups = &reserve->groups;
  for (; groups->count < min64(notice->ancestor_count, NOTICE_GROUPS - 1); groups->count++)
    groups->ids[groups->count] = notice->ancestors[groups->count].group;
  groups->ids[groups->count++] = notice->group;
  reserve->is_kept = is_kept;
  survey->is_awaited |= is_kept && notice->state == LAUNCHER_WAITING;
}

void survey_add(const struct seen_notice *seen, void *survey) {
  (seen->notice.header.kind == NOTICE_PROCESS ? add_process : add_launcher)(survey, seen);
}

void survey_turn(struct survey *survey) { survey->has_turned = true; }

// A process that has ended between the rounds has no lease, and what it held may be among the card's free memory.
static void close_processes(struct survey *survey) {
  SORT(survey->processes, survey->process_count);
  size_t kept = 0;
  for (size_t first = 0, next; first < survey->process_count; first = next) {
    const struct surveyed_process *current = NULL;
    uint64_t added = 0;
    for (next = first; next < survey->process_count && survey->processes[next].id == survey->processes[first].id;
         next++)
      if (survey->processes[next].is_current)
        current = &survey->processes[next];
      else
        added = survey->processes[next].use.added_bytes;
    if (!current) continue;
    struct surveyed_process *process = memmove(&survey->processes[kept++], current, sizeof *current);
    process->used_bytes =
        min64(minus(min64(added, process->use.added_bytes), process->use.removed_bytes), survey->card_bytes);
    process->is_steady = added == process->use.added_bytes;
  }
  survey->process_count = kept;
}

// A reserve from either round counts: a launcher may claim its cards during one.
static void close_reserves(struct survey *survey) {
  SORT(survey->reserves, survey->reserve_count);
  size_t kept = 0;
  for (size_t i = 0; i < survey->reserve_count; i++) {
    const struct surveyed_reserve *reserve = &survey->reserves[i];
    if (!reserve->is_kept) continue;
    if (reserve->bytes > survey->card_bytes) continue; // no queue has granted that
    bool repeats = kept && survey->reserves[kept - 1].id == reserve->id;
    if (repeats && survey->reserves[kept - 1].bytes >= reserve->bytes) continue;
    memmove(&survey->reserves[repeats ? kept - 1 : kept++], reserve, sizeof *reserve);
  }
  survey->reserve_count = kept;
}

struct surveyed_reserve *survey_reserve(const struct survey *survey, uint64_t id) {
  return FIND(id, survey->reserves, survey->reserve_count);
}

// An enclosing reserve is nearer the top, so no notice can make a loop of them.
static struct surveyed_reserve *enclosing_of(const struct survey *survey, const struct surveyed_reserve *reserve) {
  struct surveyed_reserve *enclosing = survey_reserve(survey, reserve->enclosing);
  return enclosing && enclosing->groups.count < reserve->groups.count ? enclosing : NULL;
}

void survey_close(struct survey *survey) {
  close_processes(survey);
  close_reserves(survey);
}

static uint64_t promised_to(const struct surveyed_process *process) {
  return max64(max64(process->use.lease_bytes, process->use.asked_bytes), process->used_bytes);
}

uint64_t survey_total(struct survey *survey) {
  struct surveyed_reserve *reserves_end = survey->reserves + survey->reserve_count, card = {0};
  for (struct surveyed_reserve *each = survey->reserves; each < reserves_end; each++)
    each->used_bytes = each->promised_bytes = 0;
  for (size_t i = 0; i < survey->process_count; i++) {
    const struct surveyed_process *process = &survey->processes[i];
    struct surveyed_reserve *inside = survey_reserve(survey, process->reserve) ?: &card;
    struct surveyed_reserve *cap = survey_reserve(survey, process->use.cap);
    if (cap) cap->is_capped = true;
    inside->used_bytes += process->used_bytes;
    inside->promised_bytes += promised_to(process);
  }
  for (unsigned depth = NOTICE_GROUPS; depth; depth--) {
    for (struct surveyed_reserve *each = survey->reserves; each < reserves_end; each++) {
      if (each->groups.count != depth) continue;
      struct surveyed_reserve *inside = enclosing_of(survey, each) ?: &card;
      each->asked_bytes = each->promised_bytes;
      each->promised_bytes = max64(each->is_capped ? each->used_bytes : each->asked_bytes, each->bytes);
      inside->promised_bytes += each->promised_bytes;
      inside->used_bytes += each->used_bytes;
    }
  }
  return card.promised_bytes - card.used_bytes;
}

// lib/scheduling/policy/books.ts does the same.
uint64_t survey_managed_bytes(const struct survey *survey, uint64_t free_bytes) {
  uint64_t managed = 0, unlisted = UINT64_MAX, unpublished = minus(survey->card_bytes, free_bytes);
  for (const struct surveyed_process *each = survey->processes; each < survey->processes + survey->process_count;
       each++) {
    unpublished = minus(unpublished, each->used_bytes);
    if (!each->use.managed_bytes) continue;
    managed = plus(managed, min64(each->use.managed_bytes, minus(each->use.lease_bytes, each->used_bytes)));
    unlisted = min64(unlisted, each->use.unlisted_bytes);
  }
  return min64(managed, min64(unlisted, unpublished));
}

// Leaves out the `skipped` innermost.
static bool has_group(const struct group_ids *groups, unsigned skipped, uint64_t group) {
  for (unsigned i = 0; i + skipped < groups->count; i++)
    if (groups->ids[i] == group) return true;
  return false;
}

static bool lies_inside(const struct surveyed_reserve *reserve, uint64_t group) {
  return reserve && has_group(&reserve->groups, 1, group);
}

uint64_t survey_promised_in(const struct survey *survey, uint64_t group) {
  uint64_t bytes = 0;
  for (size_t i = 0; i < survey->process_count; i++) {
    const struct surveyed_process *process = &survey->processes[i];
    if (has_group(&process->groups, 0, group) && !lies_inside(survey_reserve(survey, process->reserve), group))
      bytes += promised_to(process);
  }
  for (const struct surveyed_reserve *each = survey->reserves; each < survey->reserves + survey->reserve_count; each++)
    if (lies_inside(each, group) && !lies_inside(enclosing_of(survey, each), group)) bytes += each->promised_bytes;
  return bytes;
}

void survey_free(struct survey *survey) {
  free(survey->processes);
  free(survey->reserves);
}

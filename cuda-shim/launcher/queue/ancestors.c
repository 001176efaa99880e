#include "launcher/queue/ancestors.h"
#include "launcher/queue/request.h"
#include "ledger/launch.h"
#include "ledger/snapshot.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static struct {
  uint64_t group;
  char name[GROUP_NAME_MAX + 1];
} names[NOTICE_GROUPS];

// Large, so a waiter keeps it only while it reads.
struct reading {
  struct path path;
  struct snapshot snapshot;
  card_limits left_over[LEVELS_MAX][NOTICE_CARDS]; // of what the job brings to each level
};

// `limit` is the lowest on any card. A card with a higher one gets an exception, while there is room for it.
static void note_limits(struct launcher_notice *notice, struct notice_ancestor *ancestor, const memory_limit *limits) {
  uint64_t bytes[NOTICE_CARDS], lowest = UNLIMITED;
  for (unsigned c = 0; c < request.card_count; c++) {
    bytes[c] = memory_bytes(limits[c], request.cards[c].bytes);
    if (bytes[c] < lowest) lowest = bytes[c], ancestor->limit = limits[c];
  }
  for (unsigned c = 0; c < request.card_count && notice->exception_count < NOTICE_EXCEPTIONS; c++)
    if (bytes[c] != memory_bytes(ancestor->limit, request.cards[c].bytes))
      notice->exceptions[notice->exception_count++] =
          (struct notice_exception){ancestor - notice->ancestors, c, bytes[c] == UNLIMITED ? 0 : limits[c]};
}

static bool read_level(struct reading *reading, unsigned number, memory_limit *limits, struct problem *problem) {
  struct level *level = &reading->path.levels[number];
  if ((!snapshot_read(level->group.ledger, &reading->snapshot, problem) && errno != ENOENT) ||
      !level_read_files(level, problem))
    return false;
  for (unsigned c = 0; c < request.card_count; c++) {
    const struct allowed_card *card = &request.cards[c];
    int index = limits_index_in_environment(request.environment, card->index, &card->uuid, request.machine_card_count);
    card_limits brought = level->offered_to == NO_LEVEL ? limits_for_card(&level->brought, index, &card->uuid)
                                                        : reading->left_over[level->offered_to][c];
    struct snapshot_device *device = snapshot_find_or_add(&reading->snapshot, &card->uuid);
    if (!device) continue;
    reading->left_over[number][c] = snapshot_foresee(&reading->snapshot, device, level, card->index, brought);
    limits[c] = limits_memory(resolve_limits(device->sources).limits);
  }
  return true;
}

static bool read_levels(struct reading *reading, struct launcher_notice *notice, struct problem *problem) {
  memset(notice->ancestors, 0, sizeof notice->ancestors);
  memset(notice->exceptions, 0, sizeof notice->exceptions);
  notice->ancestor_count = notice->exception_count = 0;
  for (unsigned i = 0; i < reading->path.count; i++) {
    const struct group *group = &reading->path.levels[i].group;
    if (!strcmp(group->ledger, request.ledger)) break;
    memory_limit limits[NOTICE_CARDS] = {0};
    if (!read_level(reading, i, limits, problem)) return false;
    struct notice_ancestor *ancestor = &notice->ancestors[notice->ancestor_count++];
    names[i].group = ancestor->group = notice_group_id(group->ledger);
    strcpy(names[i].name, group->name);
    note_limits(notice, ancestor, limits);
  }
  return true;
}

typedef bool path_action(struct reading *reading, struct launcher_notice *notice, struct problem *problem);

static bool with_path(path_action *act, struct launcher_notice *notice, struct problem *problem) {
  mallopt(M_MMAP_THRESHOLD, 128 * KiB); // or glibc would keep the second one
  struct reading *reading = calloc(1, sizeof *reading);
  char *list = strdup(request.library_folders), *rest = list;
  const char *folders[LEVELS_MAX + 1] = {NULL};
  for (unsigned i = 0; rest && i < LEVELS_MAX; i++) folders[i] = strsep(&rest, ":");
  bool is_read = reading && list
                     ? path_find(request.environment, folders, &reading->path, problem) && act(reading, notice, problem)
                     : fail(problem, "out of host memory");
  free(list);
  free(reading);
  return is_read;
}

bool ancestors_read(struct launcher_notice *notice, struct problem *problem) {
  return with_path(read_levels, notice, problem);
}

static bool prepare(struct reading *reading, struct launcher_notice *unused, struct problem *problem) {
  return (void)unused, ledger_prepare_launch(&reading->path, true, problem);
}

bool ancestors_prepare_launch(struct problem *problem) { return with_path(prepare, NULL, problem); }

const char *ancestors_name(uint64_t group) {
  for (unsigned i = 0; i < NOTICE_GROUPS; i++)
    if (names[i].group == group && *names[i].name) return names[i].name;
  return NULL;
}

#include "ledger/control.h"
#include "ledger/liveness.h"
#include "ledger/pair.h"
#include "ledger/precedence.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TOO_MANY_CARDS "a group can have limits on %d cards, and %s has no room for more; remove it once it is idle"

static struct uuid uuid_of(const struct ledger_device *device) {
  struct pair name = pair_load(&device->uuid);
  struct uuid uuid;
  memcpy(&uuid, &name, sizeof uuid);
  return uuid;
}

static bool add_cards(struct ledger_file *file, const struct limits *limits) {
  for (const struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++)
    if (card->limits && card->index == NO_INDEX && ledger_device_index(file, &card->uuid, 0) < 0) return false;
  return true;
}

// The limits of `both` that `other` also sets; and those that it does not.
static card_limits where_set(card_limits both, card_limits other) {
  return limits_of(limits_memory(other) ? limits_memory(both) : 0, limits_compute(other) ? limits_compute(both) : 0);
}
static card_limits where_unset(card_limits both, card_limits other) { return both ^ where_set(both, other); }

// A pod's processes go on bringing the limit that it was started with, which must not cap them once it is resized.
static void note_replaced(int fd, struct ledger_file *file, unsigned index, card_limits live) {
  struct ledger_device *device = &file->header.devices[index];
  struct pair environment = pair_load(&device->environment);
  card_limits replaced = LOAD(&device->replaced),
              above = limits_merge(ledger_live_card_limits(&file->header, device), LOAD(&device->installed));
  if ((LOAD(&file->header.flags) & LEDGER_OF_POD) || ledger_is_busy(fd, file, index, ledger_epoch(environment), NULL))
    replaced = limits_merge(where_unset(environment.low, above), replaced);
  STORE(&device->replaced, where_set(replaced, live));
}

bool ledger_apply_limits(const struct ledger *ledger, const struct limits *limits) {
  struct ledger_header *header = &ledger->file->header;
  if (!add_cards(ledger->file, limits)) return false;
  int fd = ledger_reopen(ledger);
  card_limits own[LEDGER_DEVICES];
  unsigned count = 0;
  // A card keeps its old limits until the general ones have changed, so it has the old or the new at every instant.
  for (; count < LEDGER_DEVICES && ledger_device_in_use(&header->devices[count]); count++) {
    struct ledger_device *device = &header->devices[count];
    struct uuid uuid = uuid_of(device);
    own[count] = limits_for_card_alone(limits, NO_INDEX, &uuid);
    note_replaced(fd, ledger->file, count, limits_merge(own[count], limits->general));
    STORE(&device->live, limits_merge(own[count], LOAD(&device->live)));
  }
  STORE(&header->live, limits->general);
  for (unsigned i = 0; i < count; i++) STORE(&header->devices[i].live, own[i]);
  if (fd >= 0) close(fd);
  return true;
}

bool ledger_apply_saved(const struct ledger *ledger, const char *path, struct limits *saved, struct problem *problem) {
  uint64_t digest = limits_digest(saved);
  // A missing file proves nothing: this process may have another home than the one that set-limit saved in.
  if (!digest || digest == LOAD(&ledger->file->header.saved_digest)) return true;
  // set-limit may come between our read and our write, so the last to write reads the file again.
  for (uint64_t applied = 0; digest != applied; digest = limits_digest(saved)) {
    if (!ledger_apply_limits(ledger, saved)) return fail(problem, TOO_MANY_CARDS, LEDGER_DEVICES, ledger->path);
    __atomic_store_n(&ledger->file->header.saved_digest, applied = digest, __ATOMIC_SEQ_CST);
    if (!limits_from_file(path, saved, problem)) return false;
  }
  return true;
}

bool ledger_set_limits(const struct group *group, const struct limits *limits, struct problem *problem) {
  struct ledger ledger;
  int fd = group_make_folder(group, problem) ? ledger_open(group->ledger, &ledger, problem) : -1;
  if (fd < 0) return false;
  close(fd);
  bool saves = *group->saved_conf;
  bool set = (add_cards(ledger.file, limits) || fail(problem, TOO_MANY_CARDS, LEDGER_DEVICES, group->ledger)) &&
             (!saves || limits_to_file(group->saved_conf, limits, problem)) && ledger_apply_limits(&ledger, limits);
  if (set && saves) STORE(&ledger.file->header.saved_digest, limits_digest(limits));
  ledger_unmap(&ledger);
  return set;
}

bool ledger_make_private(const char *path, const struct limits *limits, struct problem *problem) {
  struct ledger ledger;
  int fd = ledger_open(path, &ledger, problem);
  if (fd < 0) return false;
  close(fd);
  ledger_apply_limits(&ledger, limits);
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) STORE(&ledger.file->header.devices[i].replaced, limits->general);
  ledger_unmap(&ledger);
  return true;
}

void ledger_live_limits(const struct ledger_header *header, struct limits *limits) {
  limits->general = LOAD(&header->live);
  limits->count = 0;
  for (const struct ledger_device *device = header->devices; device < header->devices + LEDGER_DEVICES; device++)
    if (LOAD(&device->live))
      limits->cards[limits->count++] = (struct limits_entry){NO_INDEX, uuid_of(device), LOAD(&device->live)};
}

bool ledger_get_limits(const struct group *group, struct limits *limits, struct problem *problem) {
  if (!limits_from_file(group->saved_conf, limits, problem)) return false;
  if (!limits_empty(limits)) return true;
  int fd = ledger_open_checked(group->ledger, O_RDONLY, problem);
  if (fd < 0) return errno == ENOENT;
  struct ledger_header header;
  bool whole = pread(fd, &header, sizeof header, 0) == sizeof header;
  close(fd);
  if (whole) ledger_live_limits(&header, limits);
  return whole || fail(problem, "the ledger %s was cut short; remove it, and a new one will be made", group->ledger);
}

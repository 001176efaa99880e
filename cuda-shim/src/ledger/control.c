#include "ledger/control.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "ledger/pair.h"
#include "ledger/precedence.h"
#include "ledger/priority.h"
#include "ledger/record.h"
#include "ledger/removal.h"

#include <errno.h>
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

// The environment's limits, if more processes will come with them.
static card_limits still_brought(int fd, const struct ledger_file *file, unsigned device, struct pair environment) {
  bool lasts =
      (LOAD(&file->header.flags) & LEDGER_OF_POD) || ledger_is_busy(fd, file, device, ledger_epoch(environment), NULL);
  return lasts ? environment.low : 0;
}

// A pod's processes go on bringing the limit that it was started with, which must not hold them once it is resized.
static void note_replaced(int fd, struct ledger_file *file, unsigned index, card_limits general, card_limits live) {
  struct ledger_device *device = &file->header.devices[index];
  struct sources sources = ledger_sources(&file->header, device);
  sources.environment = still_brought(fd, file, index, pair_load(&device->environment));
  sources.general_environment = general;
  STORE(&device->replaced, limits_where_set(limits_merge(limits_taken(sources), LOAD(&device->replaced)), live));
}

bool ledger_apply_limits(const struct ledger *ledger, const struct limits *limits) {
  struct ledger_header *header = &ledger->file->header;
  if (!add_cards(ledger->file, limits)) return false;
  int fd = ledger_reopen(ledger);
  card_limits own[LEDGER_DEVICES],
      brought = still_brought(fd, ledger->file, ANY_DEVICE, pair_load(&header->environment));
  unsigned count = 0;
  // A card keeps its old limits until the general ones have changed, so it has the old or the new at every instant.
  for (; count < LEDGER_DEVICES && ledger_device_in_use(&header->devices[count]); count++) {
    struct ledger_device *device = &header->devices[count];
    struct uuid uuid = uuid_of(device);
    own[count] = limits_for_card_alone(limits, NO_INDEX, &uuid);
    note_replaced(fd, ledger->file, count, brought, limits_merge(own[count], limits->general));
    STORE(&device->live, limits_merge(own[count], LOAD(&device->live)));
  }
  for (unsigned i = count; i < LEDGER_DEVICES; i++) note_replaced(fd, ledger->file, i, brought, limits->general);
  STORE(&header->live, limits->general);
  for (unsigned i = 0; i < count; i++) STORE(&header->devices[i].live, own[i]);
  if (fd >= 0) close(fd);
  return true;
}

// Most groups never have one, and need no record for that.
static bool set_priority(const struct ledger *ledger, enum priority_setting priority) {
  return (!priority && !ledger_live_priority(ledger->path, &ledger->file->header)) ||
         priority_write(ledger, SOURCE_SET_LIMIT, priority);
}

bool ledger_apply_saved(const struct ledger *ledger, const struct group *group, struct limits *saved,
                        struct problem *problem) {
  uint64_t digest = limits_digest(saved);
  // A missing file proves nothing: it may be in a home that this process cannot see.
  if (!digest || digest == LOAD(&ledger->file->header.saved_digest)) return true;
  // set-limit may come between our read and our write, so the last to write reads the file again.
  for (uint64_t applied = 0; digest != applied; digest = limits_digest(saved)) {
    if (!ledger_apply_limits(ledger, saved)) return fail(problem, TOO_MANY_CARDS, LEDGER_DEVICES, ledger->path);
    set_priority(ledger, saved->priority);
    __atomic_store_n(&ledger->file->header.saved_digest, applied = digest, __ATOMIC_SEQ_CST);
    if (!group_read_saved(group, saved, problem)) return false;
  }
  return true;
}

int ledger_lock_limits(const struct group *group, struct problem *problem) {
  enum { PATIENCE_S = 20 };
  for (unsigned tries = 0; tries < 8; tries++) {
    struct ledger ledger;
    int fd = ledger_open(group, &ledger, problem);
    if (fd < 0) return -1;
    if (LOAD(&ledger.file->header.identity) == ABANDONED) ledger_discard(group->ledger, fd);
    ledger_unmap(&ledger);
    bool locked = byte_lock_within(fd, CONTROL_LOCK, PATIENCE_S * SECOND);
    if (locked && path_leads_to(group->ledger, fd)) return fd;
    close(fd);
    if (!locked) break;
  }
  fail(problem, "another command has been changing group %s for %d s; end or resume it, and try again",
       group_label(group), PATIENCE_S);
  return -1;
}

static void read_live(const struct ledger_header *header, struct record_live *live) {
  memset(live, 0, sizeof *live);
  live->identity = LOAD(&header->identity);
  ledger_live_limits(header, &live->limits);
  for (const struct ledger_device *device = header->devices; device < header->devices + LEDGER_DEVICES; device++) {
    card_limits replaced = LOAD(&device->replaced);
    if (ledger_device_in_use(device))
      live->replaced.cards[live->replaced.count++] = (struct limits_entry){NO_INDEX, uuid_of(device), replaced};
    else
      live->replaced.general = replaced;
  }
}

static void record_live(const struct ledger *ledger) {
  int fd = ledger_open_record(ledger);
  if (fd < 0) return;
  struct record_live live;
  read_live(&ledger->file->header, &live);
  record_write(fd, offsetof(struct record, live), &live, sizeof live);
  close(fd);
}

// Its identity is zero if there is none.
static void read_recorded_live(const char *ledger_path, struct record_live *live) {
  if (!record_fetch(ledger_path, offsetof(struct record, live), live, sizeof *live) ||
      live->limits.count > LIMITS_MAX_CARDS || live->replaced.count > LIMITS_MAX_CARDS)
    memset(live, 0, sizeof *live);
}

static void restore_replaced(struct ledger_file *file, const struct limits *replaced) {
  if (!add_cards(file, replaced)) return;
  for (struct ledger_device *device = file->header.devices; device < file->header.devices + LEDGER_DEVICES; device++) {
    struct uuid uuid = uuid_of(device);
    card_limits live = limits_merge(LOAD(&device->live), LOAD(&file->header.live)), none = 0;
    CAS(&device->replaced, &none, limits_where_set(limits_for_card(replaced, NO_INDEX, &uuid), live));
  }
}

void ledger_carry_live(const struct ledger *ledger, const struct ledger *old, uint64_t old_identity,
                       bool is_old_whole) {
  struct record_live carried;
  struct limits present;
  read_recorded_live(old->path, &carried);
  // Another process has carried them already, or they have been changed since. A copy has its original's identity.
  uint64_t identity = LOAD(&ledger->file->header.identity);
  if (carried.identity == identity && identity != old_identity) return;
  if (is_old_whole)
    read_live(&old->file->header, &carried);
  else if (carried.identity != old_identity)
    return;
  if (limits_empty(&carried.limits)) return;
  ledger_live_limits(&ledger->file->header, &present);
  if (limits_empty(&present)) ledger_apply_limits(ledger, &carried.limits);
  restore_replaced(ledger->file, &carried.replaced);
  record_live(ledger);
}

static bool change_priority_and_save(const struct ledger *ledger, const struct group *group,
                                     const struct limits *limits, struct problem *problem) {
  enum priority_setting before = ledger_live_priority(ledger->path, &ledger->file->header);
  if (!set_priority(ledger, limits->priority))
    return fail(problem, "cannot keep a priority in %s" RECORD_SUFFIX "; remove that file, or make room for it",
                group->ledger);
  return group_save(group, limits, problem) || (set_priority(ledger, before), false);
}

bool ledger_set_limits(const struct group *group, const struct limits *limits, struct problem *problem) {
  struct ledger ledger;
  int fd = ledger_open(group, &ledger, problem);
  if (fd < 0) return false;
  close(fd);
  bool set = (add_cards(ledger.file, limits) || fail(problem, TOO_MANY_CARDS, LEDGER_DEVICES, group->ledger)) &&
             change_priority_and_save(&ledger, group, limits, problem) && ledger_apply_limits(&ledger, limits);
  if (set && *group->saved_confs[SAVED_HERE]) STORE(&ledger.file->header.saved_digest, limits_digest(limits));
  if (set) record_live(&ledger);
  ledger_unmap(&ledger);
  return set;
}

void ledger_live_limits(const struct ledger_header *header, struct limits *limits) {
  limits->general = LOAD(&header->live);
  limits->count = limits->priority = 0;
  for (const struct ledger_device *device = header->devices; device < header->devices + LEDGER_DEVICES; device++)
    if (LOAD(&device->live))
      limits->cards[limits->count++] = (struct limits_entry){NO_INDEX, uuid_of(device), LOAD(&device->live)};
}

enum priority_setting ledger_live_priority(const char *path, const struct ledger_header *header) {
  struct priorities priorities = {0};
  priorities_read(path, LOAD(&header->identity), &priorities);
  return priorities.from[SOURCE_SET_LIMIT];
}

bool ledger_get_limits(const struct group *group, struct limits *limits, struct problem *problem) {
  if (!group_read_saved(group, limits, problem)) return false;
  if (!limits_empty(limits)) return true;
  int fd = ledger_open_checked(group->ledger, O_RDONLY, problem);
  if (fd < 0) return errno == ENOENT;
  struct ledger_header header;
  bool whole = pread(fd, &header, sizeof header, 0) == sizeof header;
  close(fd);
  if (whole) ledger_live_limits(&header, limits), limits->priority = ledger_live_priority(group->ledger, &header);
  return whole || fail(problem, "the ledger %s was cut short; remove it, and a new one will be made", group->ledger);
}

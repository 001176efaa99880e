#include "quota/neighbours.h"
#include "base/clock.h"
#include "quota/charges.h"
#include "quota/own_notice.h"
#include "settings/text.h"

#include <stdlib.h>
#include <sys/stat.h>

#define STAMP_GRAIN (20 * MILLISECOND) // a folder's time does not tell changes apart that are closer than this

static const struct process_notice *own(const struct card *card) { return &card->process->notice->own.notice.process; }

static bool is_among(uint64_t id, const uint64_t *ids, unsigned count) {
  while (count && ids[count - 1] != id) count--;
  return count;
}

static bool is_inside(const struct group_ids *groups, uint64_t id) { return is_among(id, groups->ids, groups->count); }

// Whether the reserve is one that this process is outside of, and lies inside the group. Zero is the whole card.
static bool bears_on(const struct card *card, const struct surveyed_reserve *reserve, uint64_t group) {
  return !is_among(reserve->id, own(card)->groups, own(card)->group_count) &&
         (!group || is_inside(&reserve->groups, group));
}

static bool has_others(const struct card *card, const struct survey *survey, uint64_t group) {
  for (size_t i = 0; i < survey->reserve_count; i++)
    if (bears_on(card, &survey->reserves[i], group)) return true;
  return false;
}

// The innermost reserve of ours whose group can't pass it. Nothing outside that has a say.
static uint64_t find_cap(struct card *card) {
  for (unsigned i = card->reserve_level_count; i--;) {
    unsigned level = card->reserve_levels[i];
    const struct ledger_entry *entry = card_entry_at(card, level);
    if (entry && entry_limit(entry) <= memory_bytes(card->process->path->levels[level].reserve, card_size(card)))
      return own(card)->groups[level];
  }
  return 0;
}

// Changes when a notice comes or goes. Zero if the next change might not show.
static uint64_t folder_stamp(const char *folder, uint64_t cap) {
  struct stat found;
  if (stat(folder, &found)) return 0;
  uint64_t changed = found.st_ctim.tv_sec * SECOND + found.st_ctim.tv_nsec;
  if (!found.st_ctim.tv_nsec || clock_ns(CLOCK_REALTIME) < changed + STAMP_GRAIN) return 0;
  return hash_mix(hash_mix(hash_mix(0, changed), found.st_ino), cap) | 1;
}

static void add_other(const struct seen_notice *seen, void *context) {
  struct neighbours *neighbours = context;
  if (seen->notice.header.id != neighbours->own_id) survey_add(seen, &neighbours->survey);
}

static uint64_t card_free_bytes(struct card *card, uint64_t otherwise) {
  nvmlDevice_t device = LOAD(&card->nvml);
  nvmlMemory_t memory;
  bool answered = device && driver.nvmlDeviceGetMemoryInfo(device, &memory) == NVML_SUCCESS;
  return answered && memory.total >= card_size(card) / 2 ? memory.free : otherwise;
}

// A waiting launcher counts as a reason for the second round, in which it may turn out to have claimed the card.
void neighbours_read(struct neighbours *neighbours, struct card *card, uint64_t free_bytes) {
  const struct own_notice *notice = &card->process->notice->own;
  *neighbours = (struct neighbours){.survey = {.uuid = card->uuid, .card_bytes = card_size(card)},
                                    .own_id = notice->notice.header.id,
                                    .cap = find_cap(card)};
  uint64_t quiet_stamp = card->lease.room.quiet_stamp;
  card_unlock(card);
  neighbours->stamp = folder_stamp(notice->folder, neighbours->cap);
  neighbours->is_quiet = neighbours->stamp && neighbours->stamp == quiet_stamp;
  if (!neighbours->is_quiet) {
    bool is_read = notices_skim(notice->folder, add_other, neighbours);
    neighbours->is_unread = !is_read && (errno == EMFILE || errno == ENFILE || errno == ENOMEM);
    neighbours->is_quiet = !has_others(card, &neighbours->survey, neighbours->cap);
  }
  if (!neighbours->is_quiet) {
    neighbours->is_unread |= !notices_visit_plain(notice->folder, add_other, neighbours);
    neighbours->free_bytes = card_free_bytes(card, free_bytes);
    survey_turn(&neighbours->survey);
    neighbours->is_unread |= !notices_visit(notice->folder, add_other, neighbours);
  }
  card_lock(card);
}

// As one who holds its charge, and has no lease beyond.
static void add_self(struct neighbours *neighbours, const struct card *card, uint64_t used_bytes) {
  struct seen_notice *self = calloc(1, sizeof *self);
  if (!self) return;
  self->notice = card->process->notice->own.notice;
  self->notice.header.id = neighbours->own_id;
  self->notice.process.uses[card->number] =
      (struct notice_use){.uuid = card->uuid,
                          .added_bytes = used_bytes,
                          .lease_bytes = card->charged_bytes,
                          .cap = neighbours->cap,
                          .managed_bytes = card->lease.published_bytes[KIND_MANAGED],
                          .unlisted_bytes = card->lease.unlisted_bytes};
  neighbours->survey.has_turned = false;
  survey_add(self, &neighbours->survey);
  survey_turn(&neighbours->survey);
  survey_add(self, &neighbours->survey);
  free(self);
}

// A process that is later than that to settle or to decide may be stopped.
static bool is_recent(const struct card *card, uint64_t instant_ns, uint64_t now) {
  return instant_ns && (instant_ns > now ? instant_ns - now : now - instant_ns) < lease_patience(card);
}

static void find_passing(const struct neighbours *neighbours, const struct card *card, struct room *room) {
  const struct survey *survey = &neighbours->survey;
  uint64_t now = clock_ns(CLOCK_REALTIME);
  for (const struct surveyed_process *each = survey->processes; each < survey->processes + survey->process_count;
       each++) {
    const struct notice_use *use = &each->use;
    if (use->context_bytes) room->context_bytes = min64(room->context_bytes ?: UINT64_MAX, use->context_bytes);
    bool is_asking = use->asked_bytes && is_recent(card, use->asked_ns, now);
    if (is_asking) room->earliest_ask_ns = min64(room->earliest_ask_ns ?: UINT64_MAX, use->asked_ns);
    if (is_asking || !each->is_steady || is_recent(card, use->settles_ns, now))
      room->passing_bytes += minus(max64(use->lease_bytes, use->asked_bytes), each->used_bytes);
  }
}

// From the card inwards: a limit narrows the room, and a reserve adds what is left of it.
static void walk_levels(struct neighbours *neighbours, struct card *card, struct room *room) {
  struct survey *survey = &neighbours->survey;
  bool is_bound = has_others(card, survey, 0);
  for (unsigned level = 0; level < own(card)->group_count; level++) {
    uint64_t group = own(card)->groups[level];
    const struct surveyed_reserve *reserve = survey_reserve(survey, group);
    if (reserve && reserve->asked_bytes <= reserve->bytes)
      room->spare_bytes = (room->spare_bytes > 0 ? room->spare_bytes : 0) + reserve->bytes - reserve->asked_bytes;
    if (group == neighbours->cap) is_bound = false;

    const struct ledger_entry *entry = card_entry_at(card, level);
    if (!entry || entry_limit(entry) == UNLIMITED || !has_others(card, survey, group)) continue;
    int64_t left = entry_limit(entry) - survey_promised_in(survey, group);
    if (!is_bound || left < room->spare_bytes) room->spare_bytes = left, room->level = level;
    is_bound = true;
  }
  if (is_bound) room->bytes = room->spare_bytes;
}

// Before the survey is closed, which drops the jobs that wait.
static uint64_t room_in_shared_limits(const struct survey *survey, const struct card *card) {
  uint64_t bytes = UNLIMITED;
  EACH_ENTRY (entry, card)
    if (has_others(card, survey, own(card)->groups[entry->level]))
      bytes = min64(bytes, minus(entry_ceiling(entry), entry_used(entry)));
  return bytes;
}

// With no figure for the card, programs outside the shim go unseen.
static uint64_t unpublished_bytes(const struct survey *survey) {
  uint64_t bytes = survey->card_bytes;
  for (size_t i = 0; i < survey->process_count; i++) bytes = minus(bytes, survey->processes[i].used_bytes);
  return bytes;
}

struct room neighbours_room(struct neighbours *neighbours, struct card *card, uint64_t used_bytes) {
  struct survey *survey = &neighbours->survey;
  struct room room = {.bytes = ROOM_UNBOUNDED,
                      .charged_bytes = card->charged_bytes,
                      .level = NO_LEVEL,
                      .cap = neighbours->cap,
                      .is_quiet = neighbours->is_quiet,
                      .quiet_stamp = neighbours->is_quiet && !neighbours->is_unread ? neighbours->stamp : 0};
  const struct room *last = &card->lease.room;
  if (neighbours->is_unread && card->lease.looked_ns && last->bytes != ROOM_UNBOUNDED) {
    // Out of descriptors, the last reading has to do.
    room = *last;
    room.spare_bytes = room.bytes += room.charged_bytes - card->charged_bytes;
    room.charged_bytes = card->charged_bytes;
    room.passing_bytes = 0;
  } else if (!neighbours->is_quiet) {
    add_self(neighbours, card, used_bytes);
    room.shared_bytes = room_in_shared_limits(survey, card);
    room.is_awaited = survey->is_awaited;
    survey_close(survey);
    uint64_t unused = survey_total(survey);
    room.free_bytes = neighbours->free_bytes == NO_FIGURE ? unpublished_bytes(survey) : neighbours->free_bytes;
    room.spare_bytes = room.free_bytes - minus(unused, survey_managed_bytes(survey, room.free_bytes));
    walk_levels(neighbours, card, &room);
    find_passing(neighbours, card, &room);
  }
  survey_free(survey);
  return room;
}

#include "quota/exports.h"
#include "base/clock.h"
#include "ledger/liveness.h"
#include "quota/charges.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// A tag's start: a marker, 24 bits of the ledger's identity, the device's place in it, and 32 of the export's number.
#define TAG_MARKER (UINT64_C(1) << 62)

// Within this long of a ledger's replacement, every process has moved its locks to the new one.
#define MOVE_TIME (3 * SECOND / 2)

struct exported_memory {
  struct exported_memory *next;
  struct card *card;
  uint64_t bytes, tag;
  unsigned holders; // handles in this process
  int exported_fd;  // the latest, which keeps the memory alive while it is open; -1 in an importer
  bool made;        // one of the holders is the exporter's own handle
  bool orphaned;    // the exporter has let go
  void *payer_lock, *importers_lock, *maker_lock; // those that this process holds: see take_lock
  ino_t ledger_inode;                             // the file that they are on
  uint64_t moving_until_ns;                       // if not zero, other processes' locks may still be on an earlier one
};

static uint64_t payer_byte(const struct exported_memory *export) {
  return EXPORT_LOCKS + 2 * (uint64_t)(uint32_t) export->tag;
}
static uint64_t importers_byte(const struct exported_memory *export) { return payer_byte(export) + 1; }
static uint64_t maker_byte(const struct exported_memory *export) { return MAKER_LOCKS + (uint32_t) export->tag; }

static uint64_t tag_prefix(const struct member *member) {
  return TAG_MARKER | (member->ledger.file->header.identity & 0xffffff) << 36;
}

// A lock can't be asked about through the open file that holds it, but the kernel lists it.
static uint64_t read_tag(int fd, uint64_t *bytes) {
  char line[160];
  snprintf(line, sizeof line, "/proc/self/fdinfo/%d", fd);
  FILE *info = fopen(line, "re");
  uint64_t start = 0, end = 0;
  while (info && start < TAG_MARKER && fgets(line, sizeof line, info))
    if (sscanf(line, "lock: %*s OFDLCK %*s %*s %*s %*s %" SCNu64 " %" SCNu64, &start, &end) != 2) start = 0;
  if (info) fclose(info);
  *bytes = (end - start + 1) * UNIT_BYTES;
  return start >= TAG_MARKER && *bytes <= MEMORY_MAX_BYTES ? start : 0;
}

static const struct ledger *ledger_of(const struct exported_memory *export) {
  return &LOAD(&export->card->process->member)->ledger;
}

// Each lock has an open file of its own.
static bool take_lock(const struct exported_memory *export, void **lock, uint64_t byte, short type) {
  if (*lock) return true;
  hold_off_fork();
  int fd = ledger_reopen(ledger_of(export));
  if (fd >= 0 && byte_lock(fd, byte, type)) *lock = locks_keep(fd);
  ledger_close(ledger_of(export), fd);
  allow_fork();
  return *lock;
}

static void drop_lock(void **lock) {
  locks_let_go(*lock);
  *lock = NULL;
}

// By any process, this one included. True if that can't be told.
static bool is_locked(const struct exported_memory *export, uint64_t byte) {
  int fd = ledger_reopen(ledger_of(export));
  bool locked = byte_is_locked(fd, byte) || !ledger_is_open_as(ledger_of(export), fd);
  ledger_close(ledger_of(export), fd);
  return locked;
}

static void move_lock(const struct exported_memory *export, void **lock, uint64_t byte, short type) {
  void *moved = NULL;
  if (!*lock || !take_lock(export, &moved, byte, type)) return;
  drop_lock(lock);
  *lock = moved;
}

// Follows the process to a new ledger, and says whether other processes' locks can't be trusted yet.
static bool is_moving(struct exported_memory *export) {
  if (export->ledger_inode != ledger_of(export)->inode) {
    export->ledger_inode = ledger_of(export)->inode;
    export->moving_until_ns = now_ns() + MOVE_TIME;
    move_lock(export, &export->payer_lock, payer_byte(export), F_WRLCK);
    move_lock(export, &export->importers_lock, importers_byte(export), F_RDLCK);
    move_lock(export, &export->maker_lock, maker_byte(export), F_WRLCK);
  }
  if (export->moving_until_ns && now_ns() >= export->moving_until_ns) export->moving_until_ns = 0;
  return export->moving_until_ns;
}

static bool is_settled(const struct exported_memory *export) {
  return !export->moving_until_ns && export->ledger_inode == ledger_of(export)->inode;
}

static void move_charge(struct exported_memory *export, int64_t charged, int64_t unlisted) {
  card_lock(export->card);
  export->card->unlisted_bytes += unlisted;
  charge_correct(export->card, KIND_VIRTUAL, charged);
  if (export->card->samplers) widen_sample_bounds(export->card);
  card_unlock(export->card);
}

static bool is_alive(const struct exported_memory *export) {
  return export->holders ||
         (export->payer_lock &&
          (is_locked(export, importers_byte(export)) ||
           (export->exported_fd >= 0 && read_tag(export->exported_fd, &(uint64_t){0}) == export->tag)));
}

static void count_orphans(struct process *process, struct card *card) {
  uint64_t bytes = 0, least = UINT64_MAX;
  for (const struct exported_memory *export = process->exports; export; export = export->next)
    if (export->card == card && export->holders && export->orphaned)
      bytes += export->bytes, least = min64(least, export->bytes);
  card_lock(card);
  if (bytes != card->orphaned_bytes) card->stale_before = card->samples;
  card->orphaned_bytes = bytes;
  card->least_orphan_bytes = least;
  card_unlock(card);
}

// Brings one export up to date. False if it has been removed.
static bool review(struct process *process, struct exported_memory **link) {
  struct exported_memory *export = *link;
  if (is_moving(export)) return true;
  if (is_alive(export)) {
    export->orphaned = !export->made && (export->orphaned || !is_locked(export, maker_byte(export)));
    if (!export->payer_lock && take_lock(export, &export->payer_lock, payer_byte(export), F_WRLCK))
      move_charge(export, export->bytes, export->bytes);
    return true;
  }
  if (export->payer_lock) {
    move_charge(export, -export->bytes, -export->bytes);
    drop_lock(&export->payer_lock);
    if (is_locked(export, importers_byte(export))) ADD(&process->member->ledger.file->header.export_changes, 1);
  }
  STORE(link, export->next);
  free(export);
  return false;
}

static struct exported_memory **find(struct process *process, uint64_t tag) {
  struct exported_memory **link = &process->exports;
  while (*link && (*link)->tag != tag) link = &(*link)->next;
  return link;
}

static struct exported_memory *add(struct process *process, struct exported_memory fresh) {
  struct exported_memory *export = malloc(sizeof *export);
  if (!export) return NULL;
  *export = fresh;
  export->ledger_inode = ledger_of(export)->inode;
  export->next = process->exports;
  STORE(&process->exports, export);
  return export;
}

static bool put_tag(const struct exported_memory *export, int fd) {
  return !fcntl(fd, F_OFD_SETLK,
                &(struct flock){.l_type = F_RDLCK, .l_start = export->tag, .l_len = export->bytes / UNIT_BYTES});
}

static unsigned device_of(struct card *card) { return card_entry_at(card, card->process->exports_level)->index; }

void quota_export(struct exported_memory **export, struct card *card, uint64_t bytes, int fd) {
  struct process *process = card->process;
  struct section section = process_enter(process);
  if (!*export) {
    struct member *member = process->member;
    uint64_t tag =
        tag_prefix(member) | (uint64_t)device_of(card) << 32 | (uint32_t)ADD(&member->ledger.file->header.tickets, 1);
    struct exported_memory fresh = {.card = card, .bytes = bytes, .tag = tag, .holders = 1, .exported_fd = -1};
    fresh.made = true;
    if (take_lock(&fresh, &fresh.payer_lock, payer_byte(&fresh), F_WRLCK)) STORE(export, add(process, fresh));
    if (*export)
      take_lock(*export, &(*export)->maker_lock, maker_byte(*export), F_WRLCK);
    else
      drop_lock(&fresh.payer_lock);
  }
  if (*export && put_tag(*export, fd)) (*export)->exported_fd = fd;
  process_leave(process, section);
}

static struct card *card_at(struct process *process, unsigned index) {
  for (unsigned i = 0; i < process->card_count; i++)
    if (device_of(&process->cards[i]) == index) return &process->cards[i];
  return NULL;
}

struct exported_memory *quota_import(int fd) {
  struct process *process = this_process();
  struct section section = process_enter(process);
  struct exported_memory fresh = {.exported_fd = -1}, *export = NULL;
  fresh.tag = read_tag(fd, &fresh.bytes);
  if (fresh.tag >> 36 == tag_prefix(process->member) >> 36 && (fresh.card = card_at(process, fresh.tag >> 32 & 15)))
    export = *find(process, fresh.tag) ? *find(process, fresh.tag) : add(process, fresh);
  if (export) {
    export->holders++;
    take_lock(export, &export->importers_lock, importers_byte(export), F_RDLCK);
    review(process, find(process, export->tag));
    count_orphans(process, export->card);
  }
  process_leave(process, section);
  if (export) quota_use_card(export->card);
  return export;
}

struct card *quota_export_card(const struct exported_memory *export) {
  return export->card;
}

void quota_drop_export(struct exported_memory *export, bool exporter) {
  struct card *card = export->card;
  struct process *process = card->process;
  struct section section = process_enter(process);
  if (exporter) {
    // NVML counts the memory in its maker's figure only while the maker holds it.
    move_charge(export, 0, export->bytes);
    export->made = false;
    drop_lock(&export->maker_lock);
    if (is_locked(export, importers_byte(export))) ADD(&process->member->ledger.file->header.export_changes, 1);
  }
  if (!--export->holders) drop_lock(&export->importers_lock);
  review(process, find(process, export->tag));
  count_orphans(process, card);
  process_leave(process, section);
}

void exports_review(struct process *process, bool thorough) {
  if (!LOAD(&process->exports)) return;
  struct section section = process_enter(process);
  // Each try for a lock walks all of the ledger's, so imports are left alone until a payer or a maker may have gone.
  uint32_t lost = LOAD(&process->member->ledger.file->header.export_changes);
  bool changed = lost != process->export_changes;
  for (const struct exported_memory *export = process->exports; export; export = export->next)
    changed |= !is_settled(export);
  for (struct exported_memory **link = &process->exports; (changed || thorough) && *link;)
    if (((*link)->holders && !changed) || review(process, link)) link = &(*link)->next;
  for (unsigned i = 0; changed && i < process->card_count; i++) count_orphans(process, &process->cards[i]);
  process->export_changes = lost;
  process_leave(process, section);
}

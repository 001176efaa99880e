#include "quota/shares.h"
#include "ledger/liveness.h"
#include "quota/books.h"
#include "quota/tick.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// A tag's start: a marker, 24 bits of the ledger's identity, the device's place in it, and 32 of the share's number.
#define TAG_MARKER (UINT64_C(1) << 62)

struct share {
  struct share *next;
  struct card *card;
  uint64_t bytes, tag;
  unsigned holders; // handles in this process
  int exported_fd;  // the latest, which keeps the memory alive while it is open; -1 in an importer
  bool paying;
  bool made;     // one of the holders is the exporter's own handle
  bool orphaned; // the exporter has let go
};

static uint64_t payer_byte(const struct share *share) { return SHARE_LOCKS + 2 * (uint64_t)(uint32_t)share->tag; }
static uint64_t importers_byte(const struct share *share) { return payer_byte(share) + 1; }
static uint64_t maker_byte(const struct share *share) { return MAKER_LOCKS + (uint32_t)share->tag; }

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

static int inherited_fd = -1;
static void close_in_child(void) {
  if (inherited_fd >= 0) close(inherited_fd);
  inherited_fd = -1;
}

// The descriptor through which this process holds its shares' locks.
static int locks(struct process *process) {
  if (process->shares_fd) return process->shares_fd - 1;
  static bool watching;
  if (!watching) pthread_atfork(NULL, NULL, close_in_child);
  watching = true;
  hold_off_fork();
  inherited_fd = ledger_reopen(&LOAD(&process->member)->ledger);
  allow_fork();
  return (process->shares_fd = inherited_fd + 1) - 1;
}

static void move_books(struct share *share, int64_t charged, int64_t unlisted) {
  card_lock(share->card);
  share->card->unlisted_bytes += unlisted;
  books_correct(share->card, KIND_VIRTUAL, charged);
  if (share->card->samplers) books_tell_samplers(share->card);
  card_unlock(share->card);
}

static bool is_alive(const struct share *share, int fd) {
  return share->holders ||
         (share->paying && (byte_is_locked(fd, importers_byte(share)) ||
                            (share->exported_fd >= 0 && read_tag(share->exported_fd, &(uint64_t){0}) == share->tag)));
}

static void count_orphans(struct process *process, struct card *card) {
  uint64_t bytes = 0, least = UINT64_MAX;
  for (const struct share *share = process->shares; share; share = share->next)
    if (share->card == card && share->holders && share->orphaned)
      bytes += share->bytes, least = min64(least, share->bytes);
  card_lock(card);
  if (bytes != card->orphaned_bytes) card->stale_before = card->samples;
  card->orphaned_bytes = bytes;
  card->least_orphan_bytes = least;
  card_unlock(card);
}

// Brings one share up to date. False if it has been removed.
static bool review(struct process *process, struct share **link) {
  struct share *share = *link;
  int fd = locks(process);
  if (is_alive(share, fd)) {
    share->orphaned = !share->made && (share->orphaned || !byte_is_locked(fd, maker_byte(share)));
    if (!share->paying && (share->paying = byte_lock(fd, payer_byte(share), F_WRLCK)))
      move_books(share, share->bytes, share->bytes);
    return true;
  }
  if (share->paying) move_books(share, -share->bytes, -share->bytes);
  byte_lock(fd, payer_byte(share), F_UNLCK);
  if (share->paying && byte_is_locked(fd, importers_byte(share)))
    ADD(&process->member->ledger.file->header.payers_lost, 1);
  STORE(link, share->next);
  free(share);
  return false;
}

static struct share **find(struct process *process, uint64_t tag) {
  struct share **link = &process->shares;
  while (*link && (*link)->tag != tag) link = &(*link)->next;
  return link;
}

static struct share *add(struct process *process, struct share fresh) {
  struct share *share = malloc(sizeof *share);
  if (!share) return NULL;
  *share = fresh;
  share->next = process->shares;
  STORE(&process->shares, share);
  return share;
}

static bool put_tag(const struct share *share, int fd) {
  return !fcntl(fd, F_OFD_SETLK,
                &(struct flock){.l_type = F_RDLCK, .l_start = share->tag, .l_len = share->bytes / UNIT_BYTES});
}

void share_export(struct process *process, struct share **share, struct card *card, uint64_t bytes, int fd) {
  struct section section = process_enter(process);
  if (!*share) {
    struct member *member = card->seat.member;
    uint64_t tag =
        tag_prefix(member) | (uint64_t)card->seat.index << 32 | (uint32_t)ADD(&member->ledger.file->header.tickets, 1);
    struct share fresh = {.card = card, .bytes = bytes, .tag = tag, .holders = 1, .exported_fd = -1};
    fresh.paying = fresh.made = true;
    if (byte_lock(locks(process), payer_byte(&fresh), F_WRLCK)) STORE(share, add(process, fresh));
    if (*share) byte_lock(locks(process), maker_byte(*share), F_WRLCK);
  }
  if (*share && put_tag(*share, fd)) (*share)->exported_fd = fd;
  process_leave(process, section);
}

static struct card *card_at(struct process *process, unsigned index) {
  for (unsigned i = 0; i < process->card_count; i++)
    if (process->cards[i].seat.index == index) return &process->cards[i];
  return NULL;
}

struct share *share_import(struct process *process, int fd) {
  struct section section = process_enter(process);
  struct share fresh = {.exported_fd = -1}, *share = NULL;
  fresh.tag = read_tag(fd, &fresh.bytes);
  if (fresh.tag >> 36 == tag_prefix(process->member) >> 36 && (fresh.card = card_at(process, fresh.tag >> 32 & 15)))
    share = *find(process, fresh.tag) ? *find(process, fresh.tag) : add(process, fresh);
  if (share) {
    share->holders++;
    byte_lock(locks(process), importers_byte(share), F_RDLCK);
    review(process, find(process, share->tag));
    count_orphans(process, share->card);
  }
  process_leave(process, section);
  if (share) tick_engage(share->card);
  return share;
}

void share_drop(struct share *share, bool exporter) {
  struct card *card = share->card;
  struct process *process = card->process;
  struct section section = process_enter(process);
  if (exporter) {
    // NVML counts the memory in its maker's figure only while the maker holds it.
    move_books(share, 0, share->bytes);
    share->made = false;
    byte_lock(locks(process), maker_byte(share), F_UNLCK);
    if (byte_is_locked(locks(process), importers_byte(share)))
      ADD(&process->member->ledger.file->header.payers_lost, 1);
  }
  if (!--share->holders) byte_lock(locks(process), importers_byte(share), F_UNLCK);
  review(process, find(process, share->tag));
  count_orphans(process, card);
  process_leave(process, section);
}

void shares_review(struct process *process, bool thorough) {
  if (!LOAD(&process->shares)) return;
  struct section section = process_enter(process);
  // Each try for a lock walks all of the ledger's, so imports are left alone until a payer or a maker may have gone.
  uint32_t lost = LOAD(&process->member->ledger.file->header.payers_lost);
  bool changed = lost != process->payers_lost;
  for (struct share **link = &process->shares; (changed || thorough) && *link;)
    if (((*link)->holders && !changed) || review(process, link)) link = &(*link)->next;
  for (unsigned i = 0; changed && i < process->card_count; i++) count_orphans(process, &process->cards[i]);
  process->payers_lost = lost;
  process_leave(process, section);
}

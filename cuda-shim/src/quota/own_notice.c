#include "quota/own_notice.h"
#include "base/log.h"
#include "ledger/liveness.h"
#include "machine/files.h"
#include "quota/charges.h"
#include "settings/loaded.h"

#include <stdlib.h>
#include <string.h>

_Static_assert((int)LEVELS_MAX <= NOTICE_GROUPS && (int)RUNS_MAX <= NOTICE_RESERVES &&
                   (int)LEDGER_DEVICES <= NOTICE_CARDS && (int)PLACED_MAX <= NOTICE_CARDS,
               "a notice has room for any path");

bool own_notice_begin(struct process *process, struct problem *problem) {
  char folder[GROUP_PATH_MAX];
  if (!machine_folder_find(loaded()->environment, folder, problem)) return false;
  if (!(process->notice = calloc(1, sizeof *process->notice))) return fail(problem, "out of host memory");
  process->notice->kept_fd = -1;
  notice_begin(&process->notice->own, folder, NOTICE_PROCESS);
  struct process_notice *notice = &process->notice->own.notice.process;
  const struct path *path = process->path;
  notice->placed.count = path->placed_count;
  memcpy(notice->placed.uuids, path->placed, sizeof path->placed);
  for (unsigned i = 0; i < path->count; i++) {
    const struct level *level = &path->levels[i];
    notice->groups[i] = notice_group_id(level->group.ledger);
    // Viewers take the last for the process's own group, and a child for limits left over is seldom made.
    if (level->offered_to == NO_LEVEL) notice->group_count = i + 1;
    if (level->reserve)
      notice->reserves[notice->reserve_count++] = (struct notice_reserve){level->reserve, i, level->reserved_cards};
  }
  return true;
}

void own_notice_add_level(struct process *process, unsigned level) {
  struct process_notice *notice = &process->notice->own.notice.process;
  if (level < notice->group_count) return;
  notice->group_count = level + 1;
  own_notice_write(process);
}

void own_notice_add_card(struct card *card) {
  const struct path *path = card->process->path;
  uint32_t bit = path_card_bit(path, &card->uuid);
  card->is_barred = path->placed_count && !(path->allowed_cards & bit);
  card->reserve_level_count = 0;
  for (unsigned i = 0; i < path->count; i++)
    if (path->levels[i].reserve && (path->levels[i].reserved_cards & bit))
      card->reserve_levels[card->reserve_level_count++] = i;
  card_lock(card);
  own_use(card)->uuid = card->uuid;
  card->process->notice->own.notice.process.use_count = card->number + 1;
  card_unlock(card);
}

// -1 unless its path still leads to it, and others can read it.
static int open_file(const struct published_notice *notice, int access) {
  notice_path path;
  struct stat file;
  notice_path_of(notice->own.folder, notice->own.notice.header.id, NOTICE_SUFFIX, path);
  int fd = open(path, access | NOTICE_OPEN_FLAGS);
  if (fd < 0) return -1;
  bool is_ours = !fstat(fd, &file) && file.st_dev == notice->device && file.st_ino == notice->inode;
  return is_ours && (file.st_mode & S_IROTH) ? fd : (close(fd), -1);
}

// By its path each time. A descriptor that we kept could become the application's, and a store to a mapping would
// raise SIGBUS once someone had truncated the file.
static void write_file(struct published_notice *notice) {
  struct section section = section_begin();
  struct own_notice *own = &notice->own;
  notice->written = own->notice.process;
  own->fd = open_file(notice, O_WRONLY);
  STORE(&notice->is_published, own->fd >= 0 && notice_write(own));
  if (own->fd >= 0) close(own->fd);
  section_end(section);
}

void own_notice_write(struct process *process) {
  struct notice *notice = &process->notice->own.notice;
  notice->process.nvml_pid = process->nvml_pid;
  if (process->notice->is_published && memcmp(&notice->process, &process->notice->written, sizeof notice->process))
    write_file(process->notice);
}

// As a ledger's member holds its ticket.
static void hold(struct published_notice *fresh) {
  struct own_notice *own = &fresh->own;
  struct stat file = {0};
  fstat(own->fd, &file);
  fresh->device = file.st_dev, fresh->inode = file.st_ino;
  fresh->mapping = locks_keep(own->fd);
  close(own->fd);
  bool is_held = byte_is_locked(own->owner_fd, LIVE_LOCK) || !byte_lock(own->owner_fd, LIVE_LOCK, F_WRLCK);
  if (is_held) close(own->owner_fd);
  fresh->kept_fd = is_held ? -1 : own->owner_fd;
}

// Under a new id, since the old file may be that of a user who we no longer are.
static bool publish_anew(struct process *process, struct problem *problem) {
  struct published_notice *notice = process->notice, *fresh = malloc(sizeof *fresh);
  if (!fresh) return fail(problem, "out of host memory");
  notice_begin(&fresh->own, notice->own.folder, NOTICE_PROCESS);
  lock_take(&process->lock);
  fresh->own.notice.process = notice->own.notice.process;
  fresh->own.notice.header.arrival_ns = notice->own.notice.header.arrival_ns;
  lock_drop(&process->lock);
  if (!fresh->own.notice.process.reserve_count) fresh->own.notice.header.id = plain_id(fresh->own.notice.header.id);
  hold_off_fork();
  bool is_published = notice_publish(&fresh->own, problem);
  if (is_published) hold(fresh);
  allow_fork();
  if (is_published) {
    lock_take(&process->lock);
    notice->own.notice.header = fresh->own.notice.header;
    notice->device = fresh->device, notice->inode = fresh->inode;
    write_file(notice);
    lock_drop(&process->lock);
    locks_let_go(notice->mapping);
    if (notice->kept_fd >= 0) close(notice->kept_fd);
    notice->mapping = fresh->mapping, notice->kept_fd = fresh->kept_fd;
  }
  free(fresh);
  return is_published;
}

// Zero if the file is not ours, or not whole. The process's lock is not held meanwhile.
static uint64_t checksum_in_file(const struct published_notice *notice) {
  const uint32_t bytes = notice_bytes(NOTICE_PROCESS);
  struct notice *found = notice->inode ? malloc(sizeof *found) : NULL;
  int fd = found ? open_file(notice, O_RDONLY) : -1;
  bool is_whole = fd >= 0 && pread(fd, found, bytes, 0) == (ssize_t)bytes && found->header.magic == NOTICE_MAGIC &&
                  found->header.checksum == notice_checksum(found, bytes);
  uint64_t checksum = is_whole ? found->header.checksum : 0;
  if (fd >= 0) close(fd);
  free(found);
  return checksum;
}

void own_notice_keep(struct process *process) {
  struct published_notice *notice = process->notice;
  struct problem problem;
  struct section section = process_enter(process);
  uint64_t found = checksum_in_file(notice);
  lock_take(&process->lock);
  if (notice->inode && (!notice->is_published || found != notice->own.notice.header.checksum)) write_file(notice);
  bool is_published = notice->is_published;
  lock_drop(&process->lock);
  is_published = is_published || publish_anew(process, &problem);
  if (!is_published && !notice->has_failed)
    log_line(notice->own.notice.process.reserve_count ? LOG_WARNING : LOG_INFO,
             "other jobs cannot see this one's use, and its limits still hold: %s", problem.text);
  notice->has_failed = !is_published;
  process_leave(process, section);
}

// An exit handler that allocates must ask again, which publishes a new one.
void own_notice_withdraw(struct process *process) {
  struct published_notice *notice = process->notice;
  notice_path path;
  if (!notice || !LOAD(&notice->is_published) || lock_is_held(&process->lock)) return; // perhaps by this very thread
  lock_take(&process->lock);
  for (unsigned i = 0; i < process->card_count; i++) process->cards[i].lease.bytes = 0;
  if (notice->is_published)
    unlink(notice_path_of(notice->own.folder, notice->own.notice.header.id, NOTICE_SUFFIX, path));
  STORE(&notice->is_published, false);
  lock_drop(&process->lock);
}

// Anyone can put anything in the folder, so nothing here maps a file, waits for one, or trusts what it holds.
#include "base/clock.h"
#include "machine/files.h"
#include "settings/text.h"

#include <dirent.h>
#include <stdlib.h>

enum { MOST_ENTRIES = 1 << 16, ID_DIGITS = 16, TORN_TRIES = 3, TORN_PAUSES = 100 };
enum {
  PROBED_LIVE = 8,
  PROBED_BEYOND = 32
}; // plain notices that a skim opens: until so many are live, then one in so many

uint64_t notice_checksum(const void *notice, uint32_t bytes) {
  uint64_t sum = 0, word;
  for (size_t at = offsetof(struct notice_header, version); at + sizeof word <= bytes; at += sizeof word)
    sum = hash_mix(sum, *(uint64_t *)memcpy(&word, (const char *)notice + at, sizeof word));
  return sum | 1;
}

// Any reader can take a read lock, so only a write lock counts. True if that can't be told.
static bool is_write_locked(int fd, off_t byte) {
  struct flock probe = {.l_type = F_RDLCK, .l_start = byte, .l_len = 1};
  return fcntl(fd, F_OFD_GETLK, &probe) || probe.l_type != F_UNLCK;
}

static bool is_size(memory_limit size) {
  return !size || (memory_form(size) == MEMORY_BYTES && memory_amount(size) <= MEMORY_MAX_BYTES) ||
         (memory_form(size) == MEMORY_PERCENT && memory_amount(size) <= 100 * PERCENT_SCALE);
}

static bool is_sound_process(struct process_notice *process) {
  if (process->group_count > NOTICE_GROUPS || process->reserve_count > NOTICE_RESERVES ||
      process->use_count > NOTICE_CARDS || process->placed.count > NOTICE_CARDS)
    return false;
  for (unsigned i = 0; i < process->reserve_count; i++)
    if (!is_size(process->reserves[i].size) || process->reserves[i].level >= process->group_count) return false;
  for (unsigned i = 0; i < process->use_count; i++) {
    struct notice_use *use = &process->uses[i];
    use->lease_bytes = min64(use->lease_bytes, MEMORY_MAX_BYTES);
    use->asked_bytes = min64(use->asked_bytes, MEMORY_MAX_BYTES);
    use->settled_lease_bytes = min64(use->settled_lease_bytes, use->lease_bytes);
    use->settled_used_bytes = min64(use->settled_used_bytes, use->settled_lease_bytes);
  }
  return true;
}

static bool is_sound_launcher(struct launcher_notice *launcher) {
  if (launcher->ancestor_count > NOTICE_GROUPS || launcher->exception_count > NOTICE_EXCEPTIONS ||
      launcher->allowed.count > NOTICE_CARDS || launcher->held.count > NOTICE_CARDS ||
      launcher->cards_wanted > NOTICE_CARDS || !is_size(launcher->size))
    return false;
  for (unsigned i = 0; i < launcher->ancestor_count; i++)
    if (!is_size(launcher->ancestors[i].limit)) launcher->ancestors[i].limit = 0;
  for (unsigned i = 0; i < launcher->exception_count; i++) {
    const struct notice_exception *each = &launcher->exceptions[i];
    if (each->ancestor >= launcher->ancestor_count || each->card >= launcher->allowed.count || !is_size(each->limit))
      return false;
  }
  // A later release may know more of either.
  if (launcher->state > LAUNCHER_LEAVING) launcher->state = LAUNCHER_RUNNING;
  launcher->priority = (launcher->priority > 0) - (launcher->priority < 0);
  return true;
}

// Too large for the stack of an application's thread.
struct reader {
  unsigned pauses; // over all files, or a folder of corrupt ones could hold it up
  int shortage;    // the errno of a failure that was ours
  struct seen_notice seen;
  union {
    struct notice_header header;
    char bytes[NOTICE_MAX_BYTES];
  } file;
};

// A read that overlaps a write may get some of each. One system call writes it all, so no stopped writer is waited for.
static bool read_whole(int fd, uint64_t id, struct reader *reader) {
  const struct notice_header *header = &reader->file.header;
  for (int tries = 0; tries < TORN_TRIES || reader->pauses < TORN_PAUSES; tries++) {
    if (tries >= TORN_TRIES) reader->pauses++, sleep_ns(100 * MICROSECOND);
    ssize_t bytes = pread(fd, &reader->file, sizeof reader->file, 0);
    if (bytes < (ssize_t)sizeof *header || header->magic != NOTICE_MAGIC || header->id != id || !header->version ||
        header->bytes < sizeof *header || header->bytes > bytes)
      return false;
    if (header->checksum == notice_checksum(header, header->bytes)) return true;
  }
  return false;
}

static bool take_in(struct reader *reader) {
  struct notice *notice = &reader->seen.notice;
  size_t known = min64(reader->file.header.bytes, sizeof *notice);
  memset(mempcpy(notice, &reader->file, known), 0, sizeof *notice - known);
  return notice->header.kind == NOTICE_PROCESS
             ? is_sound_process(&notice->process)
             : notice->header.kind == NOTICE_LAUNCHER && is_sound_launcher(&notice->launcher);
}

// Its owner may have just published it again under this name, and then does so once more.
static void remove_dead(int folder, const char *name, const struct stat *dead) {
  struct stat named;
  if (!fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) && named.st_dev == dead->st_dev &&
      named.st_ino == dead->st_ino)
    unlinkat(folder, name, 0);
}

static bool read_entry(int folder, const char *name, uint64_t id, struct reader *reader) {
  int fd = openat(folder, name, O_RDONLY | NOTICE_OPEN_FLAGS);
  if (fd < 0 && (errno == EMFILE || errno == ENFILE || errno == ENOMEM)) reader->shortage = errno;
  if (fd < 0) return false;
  struct stat file;
  bool is_plain = !fstat(fd, &file) && S_ISREG(file.st_mode), is_live = is_plain && is_write_locked(fd, LIVE_LOCK);
  bool found = is_live && ends_with(name, NOTICE_SUFFIX) && read_whole(fd, id, reader) && take_in(reader);
  if (found) {
    reader->seen.uid = file.st_uid;
    reader->seen.has_owner = reader->file.header.kind == NOTICE_PROCESS || is_write_locked(fd, OWNER_LOCK);
  }
  if (is_plain && !is_live) remove_dead(folder, name, &file);
  close(fd);
  return found;
}

bool notice_read(const char *folder, uint64_t id, struct seen_notice *seen) {
  notice_path path;
  struct reader *reader = calloc(1, sizeof *reader);
  bool found = reader && read_entry(AT_FDCWD, notice_path_of(folder, id, NOTICE_SUFFIX, path), id, reader);
  if (found) *seen = reader->seen;
  free(reader);
  return found;
}

// The folder may be shared with other software, as HAMi's is.
static bool is_ours(const struct dirent *entry) {
  const char *name = entry->d_name;
  return (entry->d_type == DT_REG || entry->d_type == DT_UNKNOWN) && strspn(name, "0123456789abcdef") == ID_DIGITS &&
         (!strcmp(name + ID_DIGITS, NOTICE_SUFFIX) || !strcmp(name + ID_DIGITS, DRAFT_SUFFIX));
}

enum selection { ALL_NOTICES, SKIMMED, PLAIN_NOTICES };

static bool visit_some(const char *folder, enum selection selection, notice_visitor *visit, void *context) {
  DIR *listed = opendir(folder);
  if (!listed) return false;
  struct reader *reader = calloc(1, sizeof *reader);
  struct dirent *entry;
  uint64_t salt = now_ns();
  for (unsigned count = 0, live = 0; reader && count < MOST_ENTRIES && (entry = readdir(listed)); count++) {
    if (!is_ours(entry)) continue;
    uint64_t id = strtoull(entry->d_name, NULL, 16);
    bool is_wanted = selection == ALL_NOTICES || is_plain_id(id) == (selection == PLAIN_NOTICES);
    bool is_probed = selection == SKIMMED && (live < PROBED_LIVE || hash_mix(salt, id) % PROBED_BEYOND == 0);
    if (!(is_wanted || is_probed) || !read_entry(dirfd(listed), entry->d_name, id, reader)) continue;
    is_wanted ? visit(&reader->seen, context) : (void)live++;
  }
  int shortage = reader ? reader->shortage : ENOMEM;
  free(reader);
  closedir(listed);
  errno = shortage;
  return !shortage;
}

bool notices_visit(const char *folder, notice_visitor *visit, void *context) {
  return visit_some(folder, ALL_NOTICES, visit, context);
}

bool notices_skim(const char *folder, notice_visitor *visit, void *context) {
  return visit_some(folder, SKIMMED, visit, context);
}

bool notices_visit_plain(const char *folder, notice_visitor *visit, void *context) {
  return visit_some(folder, PLAIN_NOTICES, visit, context);
}

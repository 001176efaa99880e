#include "base/clock.h"
#include "machine/files.h"
#include "settings/text.h"

static uint64_t random_id(const struct notice_header *header) {
  uint64_t random = 0;
  int fd = open("/dev/urandom", O_RDONLY | O_CLOEXEC);
  if (fd >= 0) (void)!read(fd, &random, sizeof random), close(fd);
  return hash_mix(hash_mix(hash_mix(random, header->arrival_ns), header->pid_namespace), header->pid) | 1;
}

void notice_begin(struct own_notice *own, const char *folder, enum notice_kind kind) {
  memset(own, 0, sizeof *own);
  own->fd = own->owner_fd = -1;
  snprintf(own->folder, sizeof own->folder, "%s", folder);
  struct stat pids = {0};
  stat("/proc/self/ns/pid", &pids);
  struct notice_header *header = &own->notice.header;
  *header = (struct notice_header){.magic = NOTICE_MAGIC,
                                   .version = NOTICE_VERSION,
                                   .kind = kind,
                                   .bytes = notice_bytes(kind),
                                   .arrival_ns = clock_ns(CLOCK_REALTIME),
                                   .pid_namespace = pids.st_ino,
                                   .pid = getpid()};
  header->id = random_id(header);
  if (is_plain_id(header->id)) header->id = ~header->id;
}

static bool write_to(int fd, struct notice *notice) {
  struct notice_header *header = &notice->header;
  if (!may_write_up_to(header->bytes)) return errno = EFBIG, false;
  header->checksum = notice_checksum(notice, header->bytes);
  errno = ENOSPC; // if it is cut short
  return pwrite(fd, notice, header->bytes, 0) == (ssize_t)header->bytes;
}

bool notice_write(struct own_notice *own) { return write_to(own->fd, &own->notice); }

static void close_both(struct own_notice *own) {
  if (own->fd >= 0) close(own->fd);
  if (own->owner_fd >= 0) close(own->owner_fd);
  own->fd = own->owner_fd = -1;
}

// Others may read it only once it is locked, since a reader's lock would keep ours out.
static bool try_publish(struct own_notice *own) {
  notice_path path, draft;
  notice_path_of(own->folder, own->notice.header.id, NOTICE_SUFFIX, path);
  notice_path_of(own->folder, random_id(&own->notice.header), DRAFT_SUFFIX, draft);
  int fd = open(draft, O_RDWR | O_CREAT | O_EXCL | NOTICE_OPEN_FLAGS, 0600), owner_fd = -1;
  if (fd < 0) return false;
  bool made = byte_lock(fd, LIVE_LOCK, F_WRLCK) && !fchmod(fd, 0600) &&
              (owner_fd = open(draft, O_RDWR | NOTICE_OPEN_FLAGS)) >= 0 && byte_lock(owner_fd, OWNER_LOCK, F_WRLCK) &&
              write_to(fd, &own->notice) && !fchmod(fd, 0644) && !rename(draft, path);
  if (made) return close_both(own), own->fd = fd, own->owner_fd = owner_fd, true;
  int cause = errno;
  unlink(draft);
  close(fd);
  if (owner_fd >= 0) close(owner_fd);
  errno = cause;
  return false;
}

// The folder may be replaced while it is empty, and a draft may be taken for a dead one's before it is locked.
bool notice_publish(struct own_notice *own, struct problem *problem) {
  for (int tries = 0; tries < 8; tries++) {
    if (!machine_folder_make(own->folder, problem)) return false;
    if (try_publish(own)) return true;
    if (errno != ENOENT) break;
  }
  if (errno == EFBIG) return fail(problem, "cannot write a notice in %s: %m; raise `ulimit -f`", own->folder);
  return fail(problem, "cannot write in %s: %m; give it mode 1777 and some space, or set VGPU_MACHINE_DIR",
              own->folder);
}

static bool is_in_place(const struct own_notice *own) {
  notice_path path;
  return path_leads_to(notice_path_of(own->folder, own->notice.header.id, NOTICE_SUFFIX, path), own->fd);
}

// What is mended in place stays live for the job that inherited it.
bool notice_keep(struct own_notice *own, struct problem *problem) {
  if (!is_in_place(own)) return notice_publish(own, problem);
  struct notice found;
  uint32_t bytes = own->notice.header.bytes;
  bool is_whole = pread(own->fd, &found, bytes, 0) == (ssize_t)bytes && !memcmp(&found, &own->notice, bytes);
  return is_whole || notice_write(own) || notice_publish(own, problem);
}

void notice_withdraw(struct own_notice *own) {
  notice_path path;
  if (is_in_place(own)) unlink(notice_path_of(own->folder, own->notice.header.id, NOTICE_SUFFIX, path));
  close_both(own);
}

void notice_let_go(struct own_notice *own) {
  struct seen_notice ignored;
  close_both(own);
  notice_read(own->folder, own->notice.header.id, &ignored);
}

#include "ledger/removal.h"
#include "base/clock.h"
#include "ledger/control.h"
#include "ledger/liveness.h"
#include "ledger/record.h"
#include "settings/folders.h"
#include "settings/text.h"

#include <dirent.h>
#include <stdio.h>

void ledger_remove_if_idle(const char *path, bool spares_limits) {
  struct problem ignored;
  int fd = ledger_open_checked(path, O_RDWR, &ignored);
  if (fd < 0) return;
  struct ledger_header header;
  struct limits live;
  // The control byte and every ticket. Whoever has the file open meanwhile finds it abandoned, and makes another.
  bool idle = !fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = EXPORT_LOCKS}) &&
              pread(fd, &header, sizeof header, 0) == sizeof header && path_leads_to(path, fd);
  if (idle) ledger_live_limits(&header, &live), live.priority = ledger_live_priority(path, &header);
  bool is_default = strstr(path, "/default@");
  if (idle && (!spares_limits || (limits_empty(&live) && (!is_default || (header.flags & LEDGER_OF_RUNS))))) {
    record_path record;
    file_remove(record_path_of(path, record));
    file_remove(path);
    header.identity = ABANDONED;
    if (!path_leads_to(path, fd))
      record_write(fd, offsetof(struct ledger_header, identity), &header.identity, sizeof header.identity);
  }
  close(fd);
}

void ledger_remove_idle_siblings(const char *path) {
  char other[GROUP_PATH_MAX];
  int length = strrchr(path, '/') - path;
  snprintf(other, sizeof other, "%.*s", length, path);
  DIR *folder = opendir(other);
  for (struct dirent *entry; folder && (entry = readdir(folder));)
    if (starts_with(entry->d_name, "env@") && ends_with(entry->d_name, ".ledger") &&
        snprintf(other, sizeof other, "%.*s/%s", length, path, entry->d_name) < GROUP_PATH_MAX)
      ledger_remove_if_idle(other, false);
  if (folder) closedir(folder);
}

// Under the lock, or one process could remove the ledger that another has just made in its place.
void ledger_discard(const char *path, int fd) {
  byte_lock_within(fd, CONTROL_LOCK, 100 * MILLISECOND);
  if (path_leads_to(path, fd)) file_remove(path);
  byte_lock(fd, CONTROL_LOCK, F_UNLCK);
}

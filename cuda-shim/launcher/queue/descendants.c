#include "launcher/queue/descendants.h"
#include "launcher/supervise.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

struct process {
  pid_t pid, parent;
  bool has_ended, is_witness;
};

void descendants_adopt(void) { prctl(PR_SET_CHILD_SUBREAPER, 1); }

void descendants_reap(void) {
  for (;;) {
    siginfo_t ended = {0};
    if (waitid(P_ALL, 0, &ended, WEXITED | WNOHANG | WNOWAIT) || !ended.si_pid) return;
    if (ended.si_pid == supervised.command || ended.si_pid == supervised.witness) return;
    waitpid(ended.si_pid, NULL, 0);
  }
}

// A process whose first thread has ended shows as a zombie while the others run.
static bool read_process(pid_t pid, struct process *process) {
  char text[1024] = "", state;
  snprintf(text, sizeof text, "/proc/%d/stat", pid);
  int fd = open(text, O_RDONLY | O_CLOEXEC), threads;
  if (fd < 0) return false;
  const char *fields = read(fd, text, sizeof text - 1) > 0 ? strrchr(text, ')') : NULL;
  close(fd);
  if (!fields || sscanf(fields, ") %c %d %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %*s %d", &state,
                        &process->parent, &threads) != 3)
    return false;
  process->pid = pid;
  process->is_witness = strstr(text, " (" WITNESS_NAME ") ");
  process->has_ended = state == 'Z' && threads <= 1;
  return true;
}

static size_t list_processes(struct process **all) {
  size_t bytes = 0;
  FILE *list = open_memstream((char **)all, &bytes);
  DIR *folder = list ? opendir("/proc") : NULL;
  struct process process;
  for (struct dirent *entry; folder && (entry = readdir(folder));)
    if (atoi(entry->d_name) > 0 && read_process(atoi(entry->d_name), &process))
      fwrite(&process, sizeof process, 1, list);
  if (folder) closedir(folder);
  return list && !fclose(list) ? bytes / sizeof process : 0;
}

// Moves the children of `parent` to the front of those from `found` on, and gives the new count of those found.
static size_t gather(struct process *all, size_t count, size_t found, pid_t parent) {
  for (size_t i = found; i < count; i++) {
    if (all[i].parent != parent || all[i].pid == supervised.witness) continue;
    struct process child = all[i];
    all[i] = all[found];
    all[found++] = child;
  }
  return found;
}

// Parents come before their children, or a script would see its worker end, and go on without running its trap.
// Witnesses come first of all, so that a launcher inside the job does not pass on a second copy.
unsigned descendants_signal(int number) {
  struct process *all = NULL;
  size_t count = list_processes(&all), found = gather(all, count, 0, getpid());
  for (size_t i = 0; i < found; i++) found = gather(all, count, found, all[i].pid);
  if (!found && supervised.command) kill(supervised.command, number); // /proc may be another namespace's
  unsigned live = 0;
  for (int witnesses = true; witnesses >= 0; witnesses--)
    for (const struct process *each = all; each < all + found; each++)
      if (!each->has_ended && each->is_witness == witnesses) live++, kill(each->pid, number);
  free(all);
  return live;
}

// Writing limits to a .conf file.
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/group.h"
#include "settings/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// Returns whether it wrote a strict compute limit.
static bool print_card(FILE *file, const char *suffix, card_limits both) {
  char memory[MEMORY_TEXT];
  memory_format(limits_memory(both), memory);
  if (*memory) fprintf(file, MEMORY_VARIABLE "%s=%s\n", suffix, memory);
  if (limits_compute(both)) fprintf(file, COMPUTE_VARIABLE "%s=%u\n", suffix, compute_percent(limits_compute(both)));
  return limits_compute(both) & COMPUTE_STRICT;
}

static void print_limits(FILE *file, const struct limits *limits) {
  fputs("# GPU limits, written by vgpu-ctl and read by libvgpu.so.\n", file);
  bool strict = print_card(file, "", limits->general);
  for (const struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++) {
    char suffix[1 + UUID_TEXT] = "_";
    if (card->index == NO_INDEX)
      uuid_format(&card->uuid, suffix + 1);
    else
      snprintf(suffix, sizeof suffix, "_%d", card->index);
    strict |= print_card(file, suffix, card->limits);
  }
  if (strict) fputs(POLICY_VARIABLE "=force\n", file);
  if (limits->priority) fprintf(file, CONF_NEWER_MARK PRIORITY_VARIABLE "=%s\n", priority_name(limits->priority));
}

// Failures show when the file is made.
static void make_parents(char *path) {
  for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
    *slash = '\0';
    if (!mkdir(path, 0755) && ends_with(path, "/" USERS_FOLDER)) chmod(path, 0755); // whatever root's umask
  }
}

bool limits_to_file(const char *path, const struct limits *limits, struct problem *problem) {
  if (limits_empty(limits))
    return !unlink(path) || errno == ENOENT || errno == ENOTDIR ||
           fail(problem, "cannot remove %s: %m; check that its folder is writable", path);

  char draft[GROUP_PATH_MAX + sizeof ".XXXXXX"];
  if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft)
    return fail(problem, "the path %.100s… is too long; use a shorter one", path);
  make_parents(draft);
  int fd = mkostemp(draft, O_CLOEXEC);
  FILE *file = fd < 0 ? NULL : fdopen(fd, "w");
  if (file) print_limits(file, limits);
  bool saved = file && !fflush(file) && !fchmod(fd, 0644) && !fsync(fd) && !rename(draft, path);
  if (!saved) fail(problem, "cannot write %s: %m; check that its folder is writable and has room", path);
  if (!saved && fd >= 0) unlink(draft);
  if (file) fclose(file);
  return saved;
}

// The last step of `vgpu-ctl run`: what neither Node nor a shell can do without changing what the command inherits.
//
//   vgpu-launch N AFTER... COMMAND...
//
// A shell can't carry every name, so the environment comes as one text, cut into _VGPU_LAUNCH_0, _VGPU_LAUNCH_1 and so
// on. Each variable in it is its length, a letter, and NAME=VALUE. The letter is `c` for the command, `a` for AFTER, or
// `b` for both.
// With N zero, we become the command. Otherwise we wait for it, and then run the N words of AFTER with two more: `exit`
// or `signal`, and the number. We end as the command did, or if it succeeded, as AFTER did.
#include "launcher/supervise.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const char PREFIX[] = "_VGPU_LAUNCH_";

static char **words(size_t count) {
  char **all = calloc(count + 1, sizeof *all);
  if (!all) give_up("cannot start the command");
  return all;
}

static char *joined_text(size_t *bytes) {
  char *text, name[sizeof PREFIX + 16];
  FILE *joined = open_memstream(&text, bytes);
  const char *piece = "";
  for (unsigned i = 0; joined && piece; i++) {
    fputs(piece, joined);
    snprintf(name, sizeof name, "%s%u", PREFIX, i);
    piece = getenv(name);
  }
  if (!joined || fclose(joined)) give_up("cannot start the command");
  return text;
}

static char **environment_for(char letter) {
  size_t bytes;
  char *text = joined_text(&bytes), *end = text + bytes;
  char **entries = words(bytes / 3), **next = entries;
  for (char *start = text, *marked; start < end;) {
    size_t length = strtoul(start, &marked, 10);
    if (length >= (size_t)(end - marked)) break;
    bool wanted = *marked == letter || *marked == 'b';
    // Moving it over its letter makes room for its terminator.
    memmove(marked, marked + 1, length);
    marked[length] = '\0';
    if (wanted) *next++ = marked;
    start = marked + length + 1;
  }
  return entries;
}

static _Noreturn void become(char **command) {
  execvp(command[0], command);
  int error = errno;
  fprintf(stderr, "vgpu-ctl: cannot run '%s': %s\n", command[0], strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

static int run_after(char **given, int count, int status) {
  pid_t child = fork();
  if (child < 0) give_up("cannot start a process");
  if (child == 0) {
    char **after = memcpy(words(count + 2), given, count * sizeof *given), number[16];
    snprintf(number, sizeof number, "%d", WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    after[count] = WIFSIGNALED(status) ? "signal" : "exit";
    after[count + 1] = number;
    setsid(); // a second Ctrl-C must not cost the report
    environ = environment_for('a');
    become(after);
  }
  if (waitpid(child, &status, 0) < 0) give_up("cannot wait for the report");
  return status;
}

int main(int argc, char **argv) {
  int after_count = argc > 2 ? atoi(argv[1]) : -1;
  if (after_count < 0 || after_count > argc - 3) {
    fputs("vgpu-launch is a part of 'vgpu-ctl run'. Use that.\n", stderr);
    return 2;
  }
  int status = after_count > 0 ? supervise_child() : -1;
  if (status < 0) {
    environ = environment_for('c');
    become(argv + 2 + after_count);
  }
  int after_status = run_after(argv + 2, after_count, status);
  end_like(status != 0 ? status : after_status);
}

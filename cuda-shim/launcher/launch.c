// The last step of `vgpu-ctl run`: what neither Node nor a shell can do without changing what the command inherits.
//
//   vgpu-launch REFUSAL_FILE LEDGER N AFTER... COMMAND...
//
// A shell can't carry every name, so the environment comes as one text, cut into _VGPU_LAUNCH_0, _VGPU_LAUNCH_1 and so
// on. Each variable in it is its length, a letter, and NAME=VALUE. The letter is `c` for the command, `a` for AFTER, or
// `b` for both.
// REFUSAL_FILE is for the closing line, and empty if there is to be none.
// With N zero, we become the command. Otherwise we wait for it, holding the files of LEDGER open, and then run the N
// words of AFTER with three more: `exit` or `signal`, the number, and those files' descriptors. We end as the command
// did, or if it succeeded, as AFTER did.
// A command with a reserve first waits in the queue, and we stay as its parent: see queue/queue.h.
//
//   vgpu-launch --gate COMMAND...
//
// becomes the command when it has its turn: see queue/gate.h.
//
//   vgpu-launch --keep COMMAND...
//
// runs the queue's leader: see queue/keeper.h.
#include "launcher/closing_line.h"
#include "launcher/held_files.h"
#include "launcher/queue/gate.h"
#include "launcher/queue/keeper.h"
#include "launcher/queue/queue.h"
#include "launcher/supervise.h"
#include "settings/environment.h"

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
    char **after = memcpy(words(count + 3), given, count * sizeof *given), number[16];
    snprintf(number, sizeof number, "%d", WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
    after[count] = WIFSIGNALED(status) ? "signal" : "exit";
    after[count + 1] = number;
    after[count + 2] = held_files_hand_over();
    setsid(); // a second Ctrl-C must not cost the report
    environ = environment_for('a');
    become(after);
  }
  if (waitpid(child, &status, 0) < 0) give_up("cannot wait for the report");
  return status;
}

// `ledger` is NULL unless AFTER will read it.
static void attend(const char *ledger) {
  if (ledger) held_files_update(ledger);
  if (queue_is_wanted()) queue_attend();
}

int main(int argc, char **argv) {
  if (argc > 2 && !strcmp(argv[1], "--gate")) gate_pass(), become(argv + 2);
  if (argc > 2 && !strcmp(argv[1], KEEP_OPTION)) keeper_fork(), become(argv + 2);
  int after_count = argc > 4 ? atoi(argv[3]) : -1;
  if (after_count < 0 || after_count > argc - 5) {
    fputs("vgpu-launch is a part of 'vgpu-ctl run'. Use that.\n", stderr);
    return 2;
  }
  char *refusal_file = argv[1], *ledger = argv[2], **after = argv + 4;
  bool is_queued = queue_is_wanted();
  if (is_queued) queue_wait(environment_for('c'));
  bool has_refusal_file = *refusal_file && (after_count > 0 ? closing_line_make_file(refusal_file)
                                                            : closing_line_watch(refusal_file, argv));
  if (is_queued) queue_before_start();
  int status = after_count > 0 || is_queued ? supervise_child(attend, after_count > 0 ? ledger : NULL) : -1;
  if (status < 0) {
    environ = environment_for('c');
    if (has_refusal_file) setenv(REFUSAL_VARIABLE, refusal_file, true);
    if (is_queued) queue_enter_job();
    become(after + after_count);
  }
  bool was_preempted = is_queued && queue_finish();
  int after_status = after_count > 0 ? run_after(after, after_count, status) : 0;
  if (was_preempted) return STATUS_PREEMPTED;
  end_like(status != 0 ? status : after_status);
}

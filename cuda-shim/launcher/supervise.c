#include "launcher/supervise.h"

#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

// A signal for the whole process group (Ctrl-C, `kill %1`) reaches the command by itself; one for us alone must be
// passed on. Nothing in a signal tells which it is, so an idle process in our group is asked whether it got one too.
// Linux signals a group's newest members first, so it has its copy before we have ours.
struct witness {
  pid_t pid;
  int socket;
};

struct supervised supervised;

void give_up(const char *what) {
  fprintf(stderr, "vgpu-ctl: %s: %s\n", what, strerror(errno));
  _exit(125);
}

sigset_t signal_set_of(int number) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, number);
  return set;
}

// SIGKILL can't be passed on, so the kernel does it.
static pid_t fork_dependant(void) {
  pid_t parent = getpid(), child = fork();
  if (child < 0) give_up("cannot start a process");
  if (child == 0 && (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)) _exit(125);
  return child;
}

static struct witness witness_start(void) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) give_up("cannot make a socket");
  pid_t pid = fork_dependant();
  close(ends[pid == 0 ? 0 : 1]);
  if (pid != 0) return (struct witness){pid, ends[0]};

  prctl(PR_SET_NAME, WITNESS_NAME);
  for (unsigned char number; read(ends[1], &number, 1) == 1;) {
    sigset_t set = signal_set_of(number);
    bool got = sigtimedwait(&set, NULL, &(struct timespec){0}) == number;
    if (write(ends[1], &got, 1) != 1) break;
  }
  _exit(0);
}

static bool group_was_signalled(struct witness witness, unsigned char number) {
  bool got = false;
  return write(witness.socket, &number, 1) == 1 && read(witness.socket, &got, 1) == 1 && got;
}

static void take_default_action(int number) {
  sigset_t set = signal_set_of(number);
  signal(number, SIG_DFL);
  raise(number);
  sigprocmask(SIG_UNBLOCK, &set, NULL);
  sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool has_stopped(pid_t child) {
  siginfo_t info = {0};
  return waitid(P_PID, child, &info, WSTOPPED | WNOHANG) == 0 && info.si_pid == child;
}

int supervise_child(void (*attend)(const char *), const char *argument) {
  attend(argument);
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  // Were SIGCHLD ignored, the command's status would be thrown away.
  sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
  pid_t command = fork_dependant();
  if (command == 0) {
    signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return -1;
  }
  close(STDIN_FILENO); // so that a writer sees it when the command closes its own
  struct witness witness = witness_start();
  supervised = (struct supervised){command, witness.pid};

  for (int status;;) {
    int number = sigtimedwait(&all, NULL, &(struct timespec){.tv_nsec = 500 * 1000 * 1000});
    attend(argument);
    if (number < 0) continue;
    if (has_stopped(witness.pid)) { // the group got SIGSTOP, and then we alone SIGCONT
      kill(witness.pid, SIGCONT);
      kill(command, SIGCONT);
    }
    if (number != SIGCHLD) {
      if (!group_was_signalled(witness, number) || getpgid(command) != getpgrp()) kill(command, number);
    } else if (waitpid(command, &status, WNOHANG | WUNTRACED) == command) {
      if (!WIFSTOPPED(status)) {
        kill(witness.pid, SIGKILL);
        waitpid(witness.pid, NULL, 0);
        supervised = (struct supervised){0};
        return status;
      }
      // The shell's job control watches us. Whoever sent SIGSTOP will wake only the process that they stopped.
      if (WSTOPSIG(status) != SIGSTOP) take_default_action(WSTOPSIG(status));
    }
  }
}

void end_like(int status) {
  if (!WIFSIGNALED(status)) _exit(WEXITSTATUS(status));
  prctl(PR_SET_DUMPABLE, 0); // our core would overwrite the command's
  take_default_action(WTERMSIG(status));
  _exit(128 + WTERMSIG(status));
}

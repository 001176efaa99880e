#include "launcher/queue/keeper.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

void keeper_fork(void) {
  signal(SIGCHLD, SIG_DFL);
  pid_t leader = fork();
  // In a process group of its own, so that no one signal stops both.
  if (leader == 0) return (void)setpgid(0, 0);
  prctl(PR_SET_NAME, "vgpu-keeper");
  close(LEADER_FD);
  for (int status; leader > 0 && waitpid(leader, &status, WUNTRACED) == leader && WIFSTOPPED(status);)
    kill(leader, SIGCONT);
  _exit(0);
}

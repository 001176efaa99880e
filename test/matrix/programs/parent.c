// `parent PROGRAM [NAME...]` runs PROGRAM, with only the variables that are named if any is, and ends as it did.
#include <dlfcn.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

extern char **environ;

int main(int argc, char **argv) {
  char *kept[argc];
  int count = 0, status;
  for (int i = 2; i < argc; i++)
    if (getenv(argv[i])) kept[count++] = getenv(argv[i]) - strlen(argv[i]) - 1;
  kept[count] = NULL;
#ifndef STATIC
  if (dlsym(RTLD_DEFAULT, "puts") != puts || dlsym(RTLD_NEXT, "puts") != puts || dlsym(RTLD_DEFAULT, "cuInit")) abort();
#endif
  pid_t child;
  if (system("echo starting") ||
      posix_spawn(&child, argv[1], NULL, NULL, (char *[]){argv[1], NULL}, count ? kept : environ))
    abort();
  return waitpid(child, &status, 0) == child ? WEXITSTATUS(status) : 1;
}

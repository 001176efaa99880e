// Starts its arguments as root, with no variables. Built set-uid it stands for sudo, and built static for an init.
#include <unistd.h>

int main(int argc, char **argv) {
  pid_t child = argc > 1 && !setuid(0) ? fork() : -1;
  if (child == 0) return execve(argv[1], argv + 1, (char *[]){NULL});
  return child < 0 || pause();
}

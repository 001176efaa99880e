// Stands in for syslog(2): the log is the file $KERNEL_LOG, and with no such file the call is refused.
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { SYSLOG_ACTION_READ_ALL = 3 };

int klogctl(int action, char *buffer, int length) {
  if (action != SYSLOG_ACTION_READ_ALL) abort();
  int fd = open(getenv("KERNEL_LOG"), O_RDONLY);
  if (fd < 0) return errno = EPERM, -1;
  int count = read(fd, buffer, length);
  close(fd);
  return count;
}

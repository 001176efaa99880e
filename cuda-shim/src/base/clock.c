#include "base/clock.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

int64_t clock_offset_ns;

// See time_namespaces(7). Its first line is "monotonic SECONDS NANOSECONDS".
void clock_find_offset(void) {
  char text[128] = "", *end = text + strlen("monotonic");
  int fd = open("/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);
  if (fd >= 0) (void)!read(fd, text, sizeof text - 1), close(fd);
  int64_t seconds = strtoll(end, &end, 10);
  STORE(&clock_offset_ns, seconds * (int64_t)SECOND + strtoll(end, NULL, 10));
}

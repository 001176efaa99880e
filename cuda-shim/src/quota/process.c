#include "quota/process.h"
#include "base/wiped.h"

static struct process *region;

struct process *this_process(void) {
  return wiped_region((void **)&region, sizeof *region);
}

struct lock *quota_lock(void) {
  return &this_process()->lock;
}

void quota_on_refresh(refresh_function *refresh) { STORE(&this_process()->refresh, refresh); }

struct section process_enter(struct process *process) {
  struct section section = section_begin();
  lock_take(&process->joining);
  return section;
}

void process_leave(struct process *process, struct section section) {
  lock_drop(&process->joining);
  section_end(section);
}

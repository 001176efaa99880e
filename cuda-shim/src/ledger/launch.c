#include "ledger/launch.h"
#include "ledger/control.h"
#include "ledger/record.h"
#include "settings/folders.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

// The command may change its user before it first uses a GPU, and could then read no saved limit.
static bool link_level(struct level *level, struct problem *problem) {
  const struct group *group = &level->group;
  // A damaged file does not stop the command: `run` has named it, and the shim refuses the GPU.
  if (level_read_files(level, problem) && !limits_empty(&level->saved)) {
    struct ledger ledger;
    int fd = ledger_open(group, &ledger, problem);
    if (fd < 0) return errno == EINVAL;
    close(fd);
    bool applied = ledger_apply_saved(&ledger, group, &level->saved, problem);
    ledger_unmap(&ledger);
    if (!applied) return false;
  }
  record_path record;
  file_add_links(group->ledger);
  file_add_links(record_path_of(group->ledger, record));
  return true;
}

static bool make_own(const struct path *path, struct problem *problem) {
  const struct level *own = &path->levels[path->count - 1], *parent = own - 1;
  if (!ledger_set_limits(&own->group, &own->brought, problem)) return false;
  while (parent->offered_to != NO_LEVEL || parent->group.kind == GROUP_REPORT) parent--;
  struct ledger ledger = {0};
  snprintf(ledger.path, sizeof ledger.path, "%s", own->group.ledger);
  record_set_parent(&ledger, parent->group.ledger);
  return true;
}

bool ledger_prepare_launch(struct path *path, bool is_own, struct problem *problem) {
  // The command then keeps its limits in its own memory (see alone.h), where no report could read them.
  const struct level *own = &path->levels[path->count - 1];
  if (!may_make_ledger() && !(is_own && own->is_reported)) return true;
  // Without a key the command runs all the same, and is told why if it changes its user under a limit.
  bool has_links = !geteuid() && !path->site.uid && site_make_key(&path->site, problem);
  for (unsigned i = 0; has_links && i < path->count - is_own; i++)
    if (path->levels[i].group.kind != GROUP_USER && !link_level(&path->levels[i], problem)) return false;
  return !is_own || make_own(path, problem);
}

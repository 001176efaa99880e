#include "settings/path.h"
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/machine_folder.h"
#include "settings/scopes.h"
#include "settings/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

// The variables that pick a group, of which the first that is set decides.
enum { PICK_LEDGER, PICK_CACHE, PICK_NAME, PICKS };
static const char *const PICK_VARIABLES[PICKS] = {"VGPU_LEDGER", CACHE_VARIABLE, "VGPU_GROUP"};

struct builder {
  struct path *path;
  char *const *environment;
  const char *const *library_folders;
  struct problem *problem;
  char **scope, **outer_scope; // the one being added, and the one before it
  struct limits limits, outer_limits;
  struct level *picked; // the group that a limit in the environment is offered to; NULL for `default`
  struct level *parent; // the innermost that is not the environment's child
  unsigned run_count;
};

// The level that is filled in next.
static struct level *next_level(struct builder *builder) { return &builder->path->levels[builder->path->count]; }

// Adds the next level, unless its group is on the path already. Gives the level that has the group.
static struct level *add_level(struct builder *builder) {
  struct path *path = builder->path;
  struct level *fresh = next_level(builder), *level = path->levels;
  while (strcmp(level->group.ledger, fresh->group.ledger)) level++;
  if (level != fresh) return level;
  if (++path->count == LEVELS_MAX)
    return fail(builder->problem, "groups are nested over %d deep here; change limits less often", LEVELS_MAX - 1),
           NULL;
  fresh->offered_to = NO_LEVEL;
  if (fresh->group.kind == GROUP_ENVIRONMENT || fresh->group.kind == GROUP_USER) return fresh;
  builder->parent = fresh;
  // A ledger may have been given a path because /dev/shm has no room, so `default` does not take the children back
  // there.
  bool keeps_folder = fresh->group.kind == GROUP_RUN || fresh->group.kind == GROUP_REPORT ||
                      (fresh->group.kind == GROUP_DEFAULT && !*path->levels->group.name);
  return keeps_folder || group_children_folder(&fresh->group, &path->site, path->children_folder, builder->problem)
             ? fresh
             : NULL;
}

// Which variable picks a group that the outer scope did not; PICKS if none does.
static unsigned find_pick(char *const *settings, char *const *outer, const char **value) {
  for (unsigned pick = 0; pick < PICKS; pick++) {
    const char *before = environment_get(outer, PICK_VARIABLES[pick]);
    if ((*value = environment_get(settings, PICK_VARIABLES[pick])) && (!before || strcmp(before, *value))) return pick;
  }
  return PICKS;
}

static struct level *add_picked(struct builder *builder, unsigned pick, const char *value) {
  struct group *group = &next_level(builder)->group;
  bool found = pick == PICK_NAME
                   ? group_by_name(group, &builder->path->site, value, builder->problem)
                   : group_by_path(group, pick == PICK_CACHE ? GROUP_POD : GROUP_BY_PATH, value, builder->problem);
  return found ? add_level(builder) : NULL;
}

// A child for the processes that bring these limits.
static bool add_environment_child(struct builder *builder, const struct limits *limits, struct level *offered_to) {
  struct path *path = builder->path;
  char folder[GROUP_PATH_MAX], ledger[GROUP_PATH_MAX];
  const struct group *parent = &(offered_to ? offered_to : builder->parent)->group;
  strcpy(folder, path->children_folder);
  if (offered_to && !group_children_folder(parent, &path->site, folder, builder->problem)) return false;
  // The parent is known by its file's name, which is the same through a link, and in another container.
  uint64_t name = hash_mix(text_hash(strrchr(parent->ledger, '/')), limits_digest(limits)) >> 24;
  struct level *fresh = next_level(builder), *level;
  if (!print_path(ledger, builder->problem, "%s/env@%010" PRIx64 ".ledger", folder, name) ||
      !group_of_child(&fresh->group, &path->site, GROUP_ENVIRONMENT, ledger, builder->problem) ||
      !(level = add_level(builder)))
    return false;
  if (level != fresh && level->offered_to == NO_LEVEL) return true;
  level->offered_to = offered_to ? offered_to - path->levels : NO_LEVEL;
  level->brought = *limits;
  return true;
}

// vgpu.conf may pick the top level, and then overrides the environment's choice.
static bool add_installed_pick(struct builder *builder) {
  char file[GROUP_PATH_MAX];
  if (!print_path(file, builder->problem, "%s/vgpu.conf", builder->path->installed_folder)) return false;
  struct conf *conf = conf_read(file, builder->problem);
  if (!conf) return false;
  const char *value;
  unsigned pick = find_pick(conf->settings, NULL, &value), at = 0;
  bool added = pick == PICKS || add_picked(builder, pick, value);
  while (!added && environment_get((char *[]){conf->settings[at], NULL}, PICK_VARIABLES[pick]) != value) at++;
  if (!added) fail(builder->problem, "%s line %u: %s", file, conf->lines[at], builder->problem->text);
  free(conf);
  return added;
}

// A login to a pod has none of its variables.
static bool add_beside(struct builder *builder) {
  if (is_simulated_home(builder->path->site.moved_to)) return true;
  for (const char *const *folder = builder->library_folders; *folder; folder++)
    if (group_beside(&next_level(builder)->group, *folder)) return add_level(builder);
  return true;
}

static bool add_user(struct builder *builder) {
  return group_of_user(&next_level(builder)->group, machine_user(), builder->path->installed_folder,
                       builder->problem) &&
         add_level(builder);
}

// What a user saved for all users, who now may not, holds for that user alone.
static bool add_default(struct builder *builder) {
  struct level *top = builder->path->levels, *level = add_picked(builder, PICK_NAME, "default");
  if (!level || level == top || !top->group.is_locked || !*top->group.name) return level;
  const char *here = level->group.saved_confs[SAVED_HERE];
  return !*here || print_path(level->group.saved_confs[SAVED_OLDER], builder->problem, "%.*s/%s.conf",
                              (int)(strrchr(here, '/') - here), here, top->group.name);
}

// A second copy of the shim does not take the place of the first one's vgpu.conf: its own limits come inside.
static bool add_other_installed(struct builder *builder) {
  char folder[GROUP_PATH_MAX], file[GROUP_PATH_MAX];
  for (const char *const *each = builder->library_folders; *each; each++) {
    if (!library_installed_folder(*each, folder, builder->problem)) return false;
    if (!*folder || !strcmp(folder, builder->path->installed_folder)) continue;
    if (!print_path(file, builder->problem, "%s/vgpu.conf", folder) ||
        !limits_from_file(file, &builder->limits, builder->problem) ||
        (limits_bind(&builder->limits) && !add_environment_child(builder, &builder->limits, NULL)))
      return false;
  }
  return true;
}

// The levels down to `default` or a name, which the first scope decides.
static bool add_first_levels(struct builder *builder) {
  struct path *path = builder->path;
  struct level *top = path->levels;
  bool installed = *path->installed_folder;
  if (installed && !add_installed_pick(builder)) return false;
  const char *value = NULL;
  unsigned pick = path->count ? PICKS : find_pick(builder->scope, NULL, &value);
  if (pick < PICK_NAME && !add_picked(builder, pick, value)) return false;
  if (!path->count && !add_beside(builder)) return false;
  if (!path->count && installed && !add_picked(builder, PICK_NAME, "all-users")) return false;
  if (installed && !group_set_installed(&top->group, &path->site, path->installed_folder, builder->problem))
    return false;
  // Where root limits each user, the variable is one job's, and not the container's.
  if (path->count && !path_has_users(path)) builder->picked = top;
  if (installed && !add_user(builder)) return false;

  unsigned above = path->count;
  struct level *named = pick == PICK_NAME ? add_picked(builder, pick, value) : NULL;
  if (pick == PICK_NAME && !named) return false;
  if (path->count > above && named->group.kind != GROUP_DEFAULT)
    builder->picked = named;
  else if ((installed || !path->count) && !add_default(builder))
    return false;
  return add_other_installed(builder);
}

static bool add_inner_pick(struct builder *builder) {
  const char *value;
  unsigned pick = find_pick(builder->scope, builder->outer_scope, &value);
  // A pod's limit is the one that it was started with, even if that is none.
  if (builder->picked && builder->picked->group.kind != GROUP_NAMED && builder->picked->group.kind != GROUP_BY_PATH)
    builder->picked = NULL;
  if (pick == PICKS) return true;
  struct level *level = add_picked(builder, pick, value);
  builder->picked =
      level && level->group.kind != GROUP_DEFAULT && level == builder->parent && limits_empty(&level->brought) ? level
                                                                                                               : NULL;
  return level;
}

struct run {
  const char *ledger; // NULL if the scope is in no run
  card_limits limits;
  enum priority_setting priority;
  bool is_reported;
};

// VGPU_RUN is MEMORY,COMPUTE,PRIORITY,REPORTED,LEDGER. Any but the last may be empty.
static bool read_run(char *const *scope, struct run *run, struct problem *problem) {
  const char *value = environment_get(scope, RUN_VARIABLE), *rest = value;
  char fields[4][MEMORY_TEXT] = {""};
  for (unsigned i = 0; value && i < COUNT(fields); i++) {
    size_t length = strcspn(rest, ",");
    if (!rest[length] || length >= MEMORY_TEXT)
      return fail(problem, RUN_VARIABLE "=%.100s is not as `vgpu-ctl run` sets it; unset it", value);
    memcpy(fields[i], rest, length);
    rest += length + 1;
  }
  memory_limit memory = 0;
  compute_limit compute = 0;
  enum priority_setting priority;
  if (!priority_parse(fields[2], &priority, problem) ||
      (*fields[0] && !memory_parse(fields[0], DIALECT_COMMAND, &memory, problem)) ||
      (*fields[1] && !compute_parse(fields[1], DIALECT_COMMAND, &compute, problem)))
    return fail(problem, RUN_VARIABLE ": %s", problem->text);
  *run = (struct run){rest, limits_of(memory, compute), priority, *fields[3]};
  return true;
}

// Only what the scope has changed is its own. What it inherited belongs to a group further out, and what its run was
// made with belongs to that: either may be resized.
static bool add_limits(struct builder *builder, const struct run *run) {
  struct limits *limits = &builder->limits;
  if (!limits_from_environment(builder->scope, limits, builder->problem) ||
      !limits_from_environment(builder->outer_scope, &builder->outer_limits, builder->problem))
    return false;
  limits_drop_unchanged(limits, &builder->outer_limits);
  if (limits->priority == run->priority) limits->priority = PRIORITY_UNSET;
  limits->general = limits_where_different(limits->general, run->limits);
  for (struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++)
    card->limits = limits_where_different(card->limits, run->limits);
  if (limits_empty(limits)) return true;
  struct level *picked = builder->picked;
  if (picked) picked->brought = *limits;
  builder->picked = NULL;
  return !limits_bind(limits) || add_environment_child(builder, limits, picked);
}

uint32_t path_card_bit(const struct path *path, const struct uuid *uuid) {
  for (unsigned i = 0; i < path->placed_count; i++)
    if (uuid_equal(&path->placed[i], uuid)) return 1u << i;
  return 0;
}

// VGPU_CARDS is UUIDs, with commas between them. An inner scope can only narrow them.
static bool add_cards(struct builder *builder) {
  struct path *path = builder->path;
  const char *value = environment_get(builder->scope, CARDS_VARIABLE);
  bool is_first = !path->placed_count;
  uint32_t cards = 0;
  for (const char *rest = value; rest; rest = strchr(rest, ',') ? strchr(rest, ',') + 1 : NULL) {
    char name[2 * UUID_TEXT];
    struct uuid uuid;
    snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, ","), rest);
    if (!uuid_parse(name, &uuid) || (is_first && path->placed_count == PLACED_MAX))
      return fail(builder->problem, CARDS_VARIABLE "=%.100s is not as `vgpu-ctl run` sets it; unset it", value);
    if (is_first) path->placed[path->placed_count++] = uuid;
    cards |= path_card_bit(path, &uuid);
  }
  if (value) path->allowed_cards = is_first ? cards : path->allowed_cards & cards;
  return true;
}

// VGPU_RESERVE is SIZE,LEDGER. A run inside that one inherits it, and has another ledger.
static bool add_reserve(struct builder *builder, const struct run *run, struct level *level) {
  const char *value = environment_get(builder->scope, RESERVE_VARIABLE), *comma = value ? strchr(value, ',') : NULL;
  if (!comma || strcmp(comma + 1, run->ledger)) return true;
  char size[2 * MEMORY_TEXT];
  snprintf(size, sizeof size, "%.*s", (int)(comma - value), value);
  if (!memory_parse(size, DIALECT_COMMAND, &level->reserve, builder->problem))
    return fail(builder->problem, RESERVE_VARIABLE ": %s", builder->problem->text);
  if (memory_form(level->reserve) == MEMORY_NONE) level->reserve = 0;
  level->reserved_cards = builder->path->allowed_cards;
  return true;
}

static bool add_run(struct builder *builder, const struct run *run) {
  if (!run->ledger) return true;
  struct level *fresh = next_level(builder), *level;
  enum group_kind kind = run->limits || run->priority ? GROUP_RUN : GROUP_REPORT;
  if (!group_of_child(&fresh->group, &builder->path->site, kind, run->ledger, builder->problem) ||
      !(level = add_level(builder)))
    return false;
  if (level != fresh) return true;
  level->brought.general = run->limits;
  level->brought.priority = run->priority;
  level->is_reported = run->is_reported;
  if (!add_reserve(builder, run, level)) return false;
  builder->picked = NULL;
  return ++builder->run_count <= RUNS_MAX ||
         fail(builder->problem, "runs are nested over %d deep; leave the limits and reports off some", RUNS_MAX);
}

// Any user can write in the machine's folder, so the file counts only if it is root's or this user's.
static bool ignores_task_priority(char *const *environment) {
  char folder[GROUP_PATH_MAX], file[GROUP_PATH_MAX];
  struct problem ignored;
  struct stat found;
  return machine_folder_find(environment, folder, &ignored) &&
         print_path(file, &ignored, "%s/ignore-task-priority", folder) && !lstat(file, &found) &&
         (!found.st_uid || file_is_own(file, &found));
}

static void read_scope(const struct builder *builder, unsigned number, char **settings) {
  scope_read(builder->environment, number, settings);
  if (!environment_get(settings, TASK_PRIORITY_VARIABLE) || !ignores_task_priority(builder->environment)) return;
  for (; *settings; settings++)
    if (starts_with(*settings, TASK_PRIORITY_VARIABLE "=")) *settings = TASK_PRIORITY_VARIABLE "=";
}

static bool add_scopes(struct builder *builder) {
  struct path *path = builder->path;
  const char *own_home = environment_get(builder->environment, "VGPU_HOME");
  for (unsigned number = 1; number <= scopes_outer_count(builder->environment) + 1; number++) {
    read_scope(builder, number, builder->scope);
    const char *home = environment_get(builder->scope, "VGPU_HOME");
    if (is_simulated_home(own_home) && !is_simulated_home(home)) continue;
    struct run run = {0};
    if (!site_find(builder->environment, home, &path->site, builder->problem) ||
        !read_run(builder->scope, &run, builder->problem) ||
        !(path->count ? add_inner_pick(builder) : add_first_levels(builder)) || !add_limits(builder, &run) ||
        !add_cards(builder) || !add_run(builder, &run))
      return false;
    read_scope(builder, number, builder->outer_scope);
  }
  return true;
}

bool path_find(char *const *environment, const char *const *library_folders, struct path *path,
               struct problem *problem) {
  // /etc/ld.so.preload is loaded after LD_PRELOAD, and its library is the one that the operator chose.
  char folder[GROUP_PATH_MAX];
  for (const char *const *each = library_folders; *each; each++) {
    if (!library_installed_folder(*each, folder, problem)) return false;
    if (*folder) strcpy(path->installed_folder, folder);
  }
  size_t room = 1;
  while (environment[room - 1]) room++;
  struct builder *builder = calloc(1, sizeof *builder + 2 * room * sizeof(char *));
  if (!builder) return fail(problem, "out of host memory");
  builder->path = path;
  builder->environment = environment;
  builder->library_folders = library_folders;
  builder->problem = problem;
  builder->scope = (char **)(builder + 1);
  builder->outer_scope = builder->scope + room;
  bool found = add_scopes(builder);
  free(builder);
  return found;
}

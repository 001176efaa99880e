// Parsing, finding, reading and setting limits.
#include "addon/values.h"
#include "ledger/control.h"
#include "settings/environment.h"

#include <stdlib.h>
#include <unistd.h>

bool bridge_parse_memory(const strings *arguments, FILE *json, struct problem *problem) {
  memory_limit limit;
  if (!memory_parse(*arguments[0], DIALECT_COMMAND, &limit, problem)) return false;
  json_memory(json, limit);
  return true;
}

bool bridge_parse_compute(const strings *arguments, FILE *json, struct problem *problem) {
  compute_limit limit;
  if (!compute_parse(*arguments[0], DIALECT_COMMAND, &limit, problem)) return false;
  json_positive(json, compute_percent(limit));
  return true;
}

bool bridge_parse_uuid(const strings *arguments, FILE *json, struct problem *problem) {
  struct uuid uuid;
  if (uuid_parse(*arguments[0], &uuid)) json_uuid(json, &uuid);
  return true;
}

bool bridge_memory_bytes(const strings *arguments, FILE *json, struct problem *problem) {
  memory_limit limit;
  if (!memory_parse(*arguments[0], DIALECT_COMMAND, &limit, problem)) return false;
  json_memory_bytes(json, limit, strtoull(*arguments[1], NULL, 10));
  return true;
}

static void json_card_limits(FILE *json, card_limits t) {
  fputs("\"memory\":", json);
  json_memory(json, limits_memory(t));
  fputs(",\"compute\":", json);
  json_positive(json, compute_percent(limits_compute(t)));
  fprintf(json, ",\"strict\":%s}", json_bool(limits_compute(t) & COMPUTE_STRICT));
}

// The general limits come first, even if there are none.
static bool json_limits(FILE *json, const struct limits *limits) {
  fputs("[{\"card\":null,", json);
  json_card_limits(json, limits->general);
  for (const struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++) {
    fputs(",{\"card\":", json);
    if (card->index == NO_INDEX)
      json_uuid(json, &card->uuid);
    else
      fprintf(json, "%d", card->index);
    fputc(',', json);
    json_card_limits(json, card->limits);
  }
  fputc(']', json);
  return true;
}

bool bridge_environment_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct limits limits;
  return limits_from_environment(arguments[0], &limits, problem) && json_limits(json, &limits);
}

bool bridge_file_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct limits limits;
  return limits_from_file(*arguments[0], &limits, problem) && json_limits(json, &limits);
}

bool bridge_save_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct limits limits;
  return limits_from_environment(arguments[1], &limits, problem) && limits_to_file(*arguments[0], &limits, problem);
}

bool bridge_control_disabled(const strings *arguments, FILE *json, struct problem *problem) {
  fputs(json_bool(environment_disables_control(arguments[0])), json);
  return true;
}

bool bridge_find_group(const strings *arguments, FILE *json, struct problem *problem) {
  static const char *const kinds[] = {
      [GROUP_BY_PATH] = "path",        [GROUP_POD] = "pod",         [GROUP_NAMED] = "named", [GROUP_BESIDE] = "pod",
      [GROUP_ALL_USERS] = "all-users", [GROUP_DEFAULT] = "default",
  };
  struct group group;
  if (!group_find(arguments[0], *arguments[1], &group, problem)) return false;
  fprintf(json, "{\"kind\":\"%s\",\"fields\":[\"%d\"", kinds[group.kind], group.kind);
  const char *fields[] = {group.name, group.ledger, group.saved_conf, group.installed_conf};
  for (unsigned i = 0; i < COUNT(fields); i++) fputc(',', json), json_text(json, fields[i]);
  fputs("]}", json);
  return true;
}

bool bridge_make_folder(const strings *arguments, FILE *json, struct problem *problem) {
  struct group group;
  return group_from(arguments[0], &group, problem) && group_make_folder(&group, problem);
}

bool bridge_get_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct group group;
  struct limits limits;
  return group_from(arguments[0], &group, problem) && ledger_get_limits(&group, &limits, problem) &&
         json_limits(json, &limits);
}

bool bridge_set_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct group group;
  struct limits limits;
  return group_from(arguments[0], &group, problem) && limits_from_environment(arguments[1], &limits, problem) &&
         ledger_set_limits(&group, &limits, problem);
}

// A private group's processes also carry its limits in their environment, which outlives the ledger. Marking those as
// replaced, on whichever cards come, lets set-limit raise them later.
bool bridge_pin_limits(const strings *arguments, FILE *json, struct problem *problem) {
  struct limits limits;
  struct ledger ledger;
  if (!limits_from_environment(arguments[1], &limits, problem)) return false;
  int fd = ledger_open(*arguments[0], &ledger, problem);
  if (fd < 0) return false;
  close(fd);
  ledger_apply_limits(&ledger, &limits);
  for (unsigned i = 0; i < LEDGER_DEVICES; i++) STORE(&ledger.file->header.devices[i].replaced, limits.general);
  ledger_unmap(&ledger);
  return true;
}

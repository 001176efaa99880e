#include "settings/limits.h"
#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/text.h"

#include <stdlib.h>

enum policy { POLICY_SHARED, POLICY_FORCE, POLICY_DISABLE };

struct limits_entry *limits_find_or_add(struct limits *limits, int index, const struct uuid *uuid) {
  for (struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++)
    if (card->index == index && (index != NO_INDEX || uuid_equal(&card->uuid, uuid))) return card;
  if (limits->count == LIMITS_MAX_CARDS) return NULL;
  struct limits_entry *card = &limits->cards[limits->count++];
  *card = (struct limits_entry){.index = index};
  if (index == NO_INDEX) card->uuid = *uuid;
  return card;
}

// Where a limit goes, by what follows the variable's name.
static card_limits *destination(struct limits *limits, struct text suffix, struct problem *problem) {
  if (!text_skip(&suffix, "_")) return &limits->general;
  struct text digits = suffix;
  uint64_t number = text_number(&digits);
  bool indexed = !text_empty(suffix) && text_empty(digits) && number < 1024;
  char name[UUID_TEXT] = "";
  struct uuid uuid;
  if (suffix.end - suffix.at < UUID_TEXT) memcpy(name, suffix.at, suffix.end - suffix.at);
  if (!indexed && !uuid_parse(name, &uuid))
    return fail(problem, "that names no card; end the name with an index or a UUID from nvidia-smi -L"), NULL;
  struct limits_entry *card = limits_find_or_add(limits, indexed ? (int)number : NO_INDEX, &uuid);
  if (!card) return fail(problem, "over %d cards have limits; remove some", LIMITS_MAX_CARDS), NULL;
  return &card->limits;
}

static bool read_policy(const char *value, enum policy *policy, struct problem *problem) {
  struct text text = text_value(value);
  *policy = text_is(text, "force") ? POLICY_FORCE : text_is(text, "disable") ? POLICY_DISABLE : POLICY_SHARED;
  return *policy != POLICY_SHARED || text_empty(text) || text_is(text, "default") ||
         fail(problem, "'%.60s' is not a policy; write default, force or disable", value);
}

// Our own variable counts before HAMi's, in whichever order they come.
static bool read_priority(const char *setting, const char *value, struct limits *limits, struct problem *problem) {
  bool is_own = starts_with(setting, PRIORITY_VARIABLE);
  enum priority_setting priority = PRIORITY_UNSET;
  if (!(is_own ? priority_parse : priority_parse_task)(value, &priority, problem)) return false;
  if (priority && (is_own || !limits->priority)) limits->priority = priority;
  return true;
}

// Whether the key is this variable, alone or with a suffix for one card.
static bool is_limit(struct text key, const char *variable, struct text *suffix) {
  if (!starts_with(key.at, variable)) return false;
  *suffix = (struct text){key.at + strlen(variable), key.end};
  return text_empty(*suffix) || *suffix->at == '_';
}

static bool is_other_setting(const char *setting) {
  static const char *const keys[] = {"VGPU_LEDGER=", "VGPU_GROUP=", CACHE_VARIABLE "=", LOG_VARIABLE "=",
                                     DISABLE_VARIABLE "="};
  return starts_with_any(setting, keys, COUNT(keys));
}

static bool read_setting(const char *setting, bool in_file, struct limits *limits, enum policy *policy,
                         struct problem *problem) {
  struct text key = {setting, strchr(setting, '=')}, suffix;
  if (!key.end) return true;
  const char *value = key.end + 1;
  memory_limit memory = 0;
  compute_limit compute = 0;
  if (starts_with(setting, POLICY_VARIABLE "=")) return read_policy(value, policy, problem);
  if (starts_with(setting, PRIORITY_VARIABLE "=") || starts_with(setting, TASK_PRIORITY_VARIABLE "="))
    return read_priority(setting, value, limits, problem);
  if (is_limit(key, MEMORY_VARIABLE, &suffix)) {
    if (!memory_parse(value, DIALECT_ENVIRONMENT, &memory, problem)) return false;
  } else if (is_limit(key, COMPUTE_VARIABLE, &suffix)) {
    if (!compute_parse(value, DIALECT_ENVIRONMENT, &compute, problem)) return false;
  } else {
    return !in_file || is_other_setting(setting) ||
           fail(problem, "unknown key; a limit is " MEMORY_VARIABLE " or " COMPUTE_VARIABLE);
  }
  if (!memory && !compute) return true;
  card_limits *to = destination(limits, suffix, problem);
  if (to) *to = limits_merge(*to, limits_of(memory, compute));
  return to;
}

static void apply_policy(card_limits *t, enum policy policy) {
  compute_limit compute = limits_compute(*t);
  if (!compute || compute == COMPUTE_NONE || policy == POLICY_SHARED) return;
  *t = limits_of(limits_memory(*t), policy == POLICY_FORCE ? compute | COMPUTE_STRICT : COMPUTE_NONE);
}

// `lines` is NULL for the environment.
static bool read_settings(char *const *settings, const char *path, const unsigned *lines, struct limits *limits,
                          struct problem *problem) {
  enum policy policy = POLICY_SHARED;
  limits->general = limits->count = limits->priority = 0;
  for (unsigned i = 0; settings[i]; i++) {
    if (read_setting(settings[i], lines, limits, &policy, problem)) continue;
    int length = min64(strcspn(settings[i], "="), 80);
    if (!lines) return fail(problem, "%.*s: %s", length, settings[i], problem->text);
    return fail(problem, "%s line %u: %.*s: %s", path, lines[i], length, settings[i], problem->text);
  }
  apply_policy(&limits->general, policy);
  for (unsigned i = 0; i < limits->count; i++) apply_policy(&limits->cards[i].limits, policy);
  return true;
}

bool limits_from_environment(char *const *environment, struct limits *limits, struct problem *problem) {
  return read_settings(environment, NULL, NULL, limits, problem);
}

bool limits_from_file(const char *path, struct limits *limits, struct problem *problem) {
  if (!*path) return limits->general = limits->count = limits->priority = 0, true;
  struct conf *conf = conf_read(path, problem);
  bool read = conf && read_settings(conf->settings, path, conf->lines, limits, problem);
  free(conf);
  return read;
}

card_limits limits_for_card_alone(const struct limits *limits, int index, const struct uuid *uuid) {
  card_limits by_uuid = 0, by_index = 0;
  for (const struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++) {
    if (card->index == NO_INDEX && uuid_equal(&card->uuid, uuid)) by_uuid = card->limits;
    if (card->index != NO_INDEX && card->index == index) by_index = card->limits;
  }
  return limits_merge(by_uuid, by_index);
}

card_limits limits_for_card(const struct limits *limits, int index, const struct uuid *uuid) {
  return limits_merge(limits_for_card_alone(limits, index, uuid), limits->general);
}

bool limits_empty(const struct limits *limits) { return !limits_digest(limits); }

bool limits_bind(const struct limits *limits) {
  bool binds = limits_binding(limits->general) || limits->priority;
  for (unsigned i = 0; i < limits->count; i++) binds |= limits_binding(limits->cards[i].limits) != 0;
  return binds;
}

static uint64_t digest_of(const struct limits *limits, card_limits mask) {
  card_limits general = limits->general & mask;
  uint64_t sum = general ? hash_mix(1, general) : 0; // a sum, so that the cards' order does not matter
  for (const struct limits_entry *card = limits->cards; card < limits->cards + limits->count; card++) {
    uint64_t name[2] = {card->index, 0};
    if (card->index == NO_INDEX) memcpy(name, &card->uuid, sizeof name);
    if (card->limits & mask) sum += hash_mix(hash_mix(hash_mix(2, name[0]), name[1]), card->limits & mask);
  }
  return sum;
}

uint64_t limits_digest(const struct limits *limits) {
  return digest_of(limits, MEMORY_BITS | COMPUTE_BITS) +
         (limits->priority ? hash_mix(hash_mix(3, 0), limits->priority) : 0);
}

void limits_drop_unchanged(struct limits *limits, const struct limits *before) {
  card_limits changed = 0;
  if (digest_of(limits, MEMORY_BITS) != digest_of(before, MEMORY_BITS)) changed |= MEMORY_BITS;
  if (digest_of(limits, COMPUTE_BITS) != digest_of(before, COMPUTE_BITS)) changed |= COMPUTE_BITS;
  if (limits->priority == before->priority) limits->priority = PRIORITY_UNSET;
  limits->general &= changed;
  for (unsigned i = 0; i < limits->count; i++) limits->cards[i].limits &= changed;
}

int limits_index_in_environment(char *const *environment, int index, const struct uuid *uuid, unsigned card_count) {
  const char *list = environment_get(environment, VISIBLE_VARIABLE);
  int by_uuid = NO_INDEX, by_index = NO_INDEX;
  unsigned count = 0, uuid_count = 0;
  for (const char *item = list, *end; item; item = *end ? end + 1 : NULL, count++) {
    end = item + strcspn(item, ",");
    struct text text = text_trim((struct text){item, end});
    char name[UUID_TEXT] = "";
    struct uuid listed;
    if (text.end - text.at < UUID_TEXT) memcpy(name, text.at, text.end - text.at);
    if (uuid_parse(name, &listed)) {
      uuid_count++;
      if (uuid_equal(&listed, uuid)) by_uuid = count;
      continue;
    }
    if (text_number(&text) == (uint64_t)index) by_index = count;
    if (!*name || !text_empty(text)) return index; // `all`, `void`, or a MIG device
  }
  if (count && count < card_count) return by_uuid == NO_INDEX ? by_index : by_uuid;
  // HAMi numbers a pod's limits in the order of its list, which need not be NVML's.
  return count && uuid_count == count && by_uuid != NO_INDEX && environment_get(environment, CACHE_VARIABLE) ? by_uuid
                                                                                                             : index;
}

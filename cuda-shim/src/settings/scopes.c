#include "settings/scopes.h"
#include "settings/environment.h"
#include "settings/text.h"

enum { MOST_SCOPES = 99, PREFIX_BYTES = sizeof OUTER_VARIABLE "99_" };

static bool gives_group_or_limit(const char *entry) {
  static const char *const prefixes[] = {
      "VGPU_LEDGER=",   CACHE_VARIABLE "=",   "VGPU_GROUP=",      RUN_VARIABLE "=",      MEMORY_VARIABLE,
      COMPUTE_VARIABLE, RESERVE_VARIABLE "=", CARDS_VARIABLE "=", PRIORITY_VARIABLE "=", TASK_PRIORITY_VARIABLE "="};
  return starts_with_any(entry, prefixes, COUNT(prefixes));
}

static bool is_of_scope(const char *entry) {
  static const char *const prefixes[] = {"VGPU_HOME=", POLICY_VARIABLE "="};
  return gives_group_or_limit(entry) || starts_with_any(entry, prefixes, COUNT(prefixes));
}

static const char *value_of(const char *entry) {
  const char *equals = strchr(entry, '=');
  return equals ? equals + 1 : "";
}

static char *put_number(char *text, unsigned number) {
  if (number >= 10) *text++ = '0' + number / 10;
  *text++ = '0' + number % 10;
  return text;
}

static char *put_prefix(char *text, unsigned number) {
  return stpcpy(put_number(stpcpy(text, OUTER_VARIABLE), number), "_");
}

unsigned scopes_outer_count(char *const *environment) {
  const char *value = environment_get(environment, OUTER_VARIABLE);
  struct text text = text_value(value ? value : "");
  return min64(text_number(&text), MOST_SCOPES);
}

void scope_read(char *const *environment, unsigned number, char **settings) {
  char prefix[PREFIX_BYTES] = "";
  if (number <= scopes_outer_count(environment)) put_prefix(prefix, number);
  for (size_t length = strlen(prefix); *environment; environment++)
    if (starts_with(*environment, prefix) && is_of_scope(*environment + length)) *settings++ = *environment + length;
  *settings = NULL;
}

static bool has_same(char *const *environment, const char *entry) {
  size_t length = value_of(entry) - entry;
  for (; *environment; environment++)
    if (!strncmp(*environment, entry, length)) return !strcmp(*environment, entry);
  return !*value_of(entry);
}

bool scope_is_left(char *const *ours, char *const *theirs) {
  bool places = false;
  for (char *const *entry = ours; *entry && !places; entry++)
    places = gives_group_or_limit(*entry) && *value_of(*entry);
  // With more outer scopes than we have, the child has been given ours already.
  unsigned count = scopes_outer_count(ours);
  if (!places || count == MOST_SCOPES || scopes_outer_count(theirs) > count) return false;
  for (; *theirs; theirs++)
    if (is_of_scope(*theirs) && strchr(*theirs, '=') && !has_same(ours, *theirs)) return true;
  return false;
}

static bool is_kept(const char *entry) { return is_of_scope(entry) && *value_of(entry); }

size_t scope_kept_count(char *const *ours, size_t *text_bytes) {
  size_t count = 1;
  for (*text_bytes = PREFIX_BYTES; *ours; ours++)
    if (is_kept(*ours)) count++, *text_bytes += PREFIX_BYTES + strlen(*ours);
  return count;
}

void scope_keep(char *const *ours, char **entries, char *text) {
  unsigned number = min64(scopes_outer_count(ours) + 1, MOST_SCOPES);
  *entries++ = text;
  text = put_number(stpcpy(text, OUTER_VARIABLE "="), number);
  *text++ = '\0';
  for (; *ours; ours++)
    if (is_kept(*ours)) text = stpcpy(put_prefix(*entries++ = text, number), *ours) + 1;
}

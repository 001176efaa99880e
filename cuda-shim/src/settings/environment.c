#include "settings/environment.h"
#include "settings/text.h"

const char *environment_get(char *const *environment, const char *name) {
  size_t length = strlen(name);
  for (; environment && *environment; environment++) {
    const char *entry = *environment;
    if (*entry == *name && !strncmp(entry, name, length) && entry[length] == '=')
      return entry[length + 1] ? entry + length + 1 : NULL;
  }
  return NULL;
}

bool environment_has(char *const *environment, const char *entry) {
  for (size_t length = strcspn(entry, "=") + 1; *environment; environment++)
    if (**environment == *entry && !strncmp(*environment, entry, length)) return true;
  return false;
}

bool environment_is_setting(const char *entry) {
  static const char *const prefixes[] = {
      "VGPU_",          MEMORY_VARIABLE,      COMPUTE_VARIABLE,           POLICY_VARIABLE "=", CACHE_VARIABLE "=",
      LOG_VARIABLE "=", DISABLE_VARIABLE "=", TASK_PRIORITY_VARIABLE "=",
  };
  return starts_with_any(entry, prefixes, COUNT(prefixes));
}

bool environment_disables_control(char *const *environment) {
  const char *value = environment_get(environment, DISABLE_VARIABLE);
  if (!value) return false;
  // The spellings of true that HAMi's device plugin accepts.
  struct text text = text_value(value);
  return text_is(text, "true") || text_is(text, "t") || text_is(text, "1");
}

int environment_log_level(char *const *environment, int otherwise) {
  const char *value = environment_get(environment, LOG_VARIABLE);
  if (!value) return otherwise;
  struct text text = text_value(value);
  return !text_empty(text) && is_digit(*text.at) ? (int)min64(text_number(&text), 9) : otherwise;
}

#include "settings/priority.h"
#include "settings/text.h"

static const char *const NAMES[] = {"", "low", "normal", "high"};

const char *priority_name(enum priority_setting priority) { return NAMES[priority]; }

bool priority_parse(const char *string, enum priority_setting *priority, struct problem *problem) {
  for (unsigned i = 0; i < COUNT(NAMES); i++)
    if (text_is(text_value(string), NAMES[i])) return *priority = i, true;
  return fail(problem, "'%.60s' is not a priority; write high, normal or low", string);
}

bool priority_parse_task(const char *string, enum priority_setting *priority, struct problem *problem) {
  struct text text = text_value(string);
  if (text_empty(text)) return *priority = PRIORITY_UNSET, true;
  uint64_t number = text_number(&text);
  *priority = number == 0 ? PRIORITY_SET_HIGH : number == 1 ? PRIORITY_SET_NORMAL : PRIORITY_SET_LOW;
  return text_empty(text) ||
         fail(problem, "'%.60s' is not a priority; write 0 for high, 1 for normal or 2 for low", string);
}

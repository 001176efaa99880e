#include "settings/card_limits.h"
#include "settings/text.h"

#include <inttypes.h>
#include <stdio.h>

#define SIZE_EXAMPLES "write a size such as 8GiB, 1.5g, 512m or 50%%, or none or deny"

struct decimal {
  uint64_t whole;
  struct text fraction;
};

static bool read_decimal(struct text *text, struct decimal *number) {
  const char *start = text->at;
  number->whole = text_number(text);
  bool has_whole = text->at != start;
  number->fraction = (struct text){text->at, text->at};
  if (text_skip(text, ".")) {
    number->fraction.at = text->at;
    text_number(text);
    number->fraction.end = text->at;
  }
  return has_whole || !text_empty(number->fraction);
}

static bool is_whole(struct decimal number) { return !text_number(&number.fraction); }

// number × unit, rounded down. Exact for any count of digits: it works from the last one, as on paper.
static uint64_t scale(struct decimal number, uint64_t unit) {
  uint64_t carry = 0;
  for (const char *digit = number.fraction.end; digit > number.fraction.at;)
    carry = (carry + (*--digit - '0') * unit) / 10;
  return plus(times(number.whole, unit), carry);
}

// Zero if this is no unit.
static uint64_t unit_bytes(struct text text) {
  static const char *const prefixes[] = {"k", "m", "g", "t"};
  for (unsigned i = 0; i < COUNT(prefixes); i++) {
    if (!text_skip(&text, prefixes[i])) continue;
    text_skip(&text, "i");
    text_skip(&text, "b");
    return text_empty(text) ? KiB << 10 * i : 0;
  }
  return text_empty(text) || text_is(text, "b");
}

bool memory_parse(const char *string, enum dialect dialect, memory_limit *limit, struct problem *problem) {
  struct text text = text_value(string);
  *limit = text_is(text, "none") ? memory_of(MEMORY_NONE, 0) : text_is(text, "deny") ? memory_of(MEMORY_BYTES, 0) : 0;
  if (*limit || (text_empty(text) && dialect == DIALECT_ENVIRONMENT)) return true;

  struct decimal number;
  bool numeric = read_decimal(&text, &number);
  text = text_trim(text);
  bool percent = text_is(text, "%");
  uint64_t unit = percent ? PERCENT_SCALE : unit_bytes(text);
  if (numeric && !text_empty(text) && *text.at == ',')
    return fail(problem, "a comma in '%.60s' could mean two things; write 1.5g or 1500m", string);
  if (!numeric || !unit) return fail(problem, "'%.60s' is not a size; " SIZE_EXAMPLES, string);

  if (!number.whole && is_whole(number))
    return dialect == DIALECT_ENVIRONMENT ||
           fail(problem, "'%.60s' could mean two things; write none for no limit, or deny for no memory", string);
  if ((text_empty(text) && dialect == DIALECT_COMMAND) || (unit == 1 && !is_whole(number)))
    return fail(problem, "'%.60s' needs a unit, such as GiB or MiB", string);

  uint64_t amount = scale(number, unit);
  if (!amount) return fail(problem, "'%.60s' rounds to nothing; write a larger size, or deny for no memory", string);
  if (percent && (amount > 100 * PERCENT_SCALE || (number.whole == 100 && !is_whole(number))))
    return fail(problem, "'%.60s' is more than the whole card; write 100%% or less", string);
  if (amount > MEMORY_MAX_BYTES)
    return fail(problem, "'%.60s' is too large; write 8TiB or less, or none for no limit", string);
  *limit = memory_of(percent ? MEMORY_PERCENT : MEMORY_BYTES, amount);
  return true;
}

bool compute_parse(const char *string, enum dialect dialect, compute_limit *limit, struct problem *problem) {
  struct text text = text_value(string);
  *limit = text_is(text, "none") ? COMPUTE_NONE : 0;
  if (*limit || (text_empty(text) && dialect == DIALECT_ENVIRONMENT)) return true;

  struct decimal number;
  bool numeric = read_decimal(&text, &number);
  text = text_trim(text);
  if (!numeric || !is_whole(number) || number.whole > 100 || !(text_empty(text) || text_is(text, "%")))
    return fail(problem, "'%.60s' is not a compute share; write a whole percentage from 0 to 100, such as 50", string);
  *limit = number.whole;
  if (dialect == DIALECT_COMMAND) *limit = number.whole % 100 ? number.whole | COMPUTE_STRICT : COMPUTE_NONE;
  return true;
}

void memory_format(memory_limit limit, char text[MEMORY_TEXT]) {
  static const char *const names[] = {"B", "KiB", "MiB", "GiB", "TiB"};
  uint64_t amount = memory_amount(limit);
  if (memory_form(limit) == MEMORY_PERCENT) {
    int length = snprintf(text, MEMORY_TEXT, "%" PRIu64 ".%04" PRIu64, amount / PERCENT_SCALE, amount % PERCENT_SCALE);
    while (text[length - 1] == '0') length--;
    strcpy(text + length - (text[length - 1] == '.'), "%");
  } else if (memory_form(limit) == MEMORY_BYTES && amount) {
    unsigned unit = 0;
    for (; amount % KiB == 0 && unit + 1 < COUNT(names); unit++) amount /= KiB;
    snprintf(text, MEMORY_TEXT, "%" PRIu64 "%s", amount, names[unit]);
  } else {
    strcpy(text, !limit ? "" : memory_form(limit) == MEMORY_BYTES ? "deny" : "none");
  }
}

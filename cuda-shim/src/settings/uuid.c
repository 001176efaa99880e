#include "settings/uuid.h"
#include "settings/text.h"

static const char digits[] = "0123456789abcdef";

static bool dash_precedes(unsigned byte) { return byte == 4 || byte == 6 || byte == 8 || byte == 10; }

bool uuid_parse(const char *string, struct uuid *uuid) {
  struct text text = text_value(string);
  if (!text_skip(&text, "gpu-")) text_skip(&text, "mig-");
  if (text.end - text.at != 36) return false;
  for (unsigned i = 0; i < sizeof uuid->bytes; i++, text.at += 2) {
    if (dash_precedes(i) && !text_skip(&text, "-")) return false;
    const char *high = strchr(digits, lower(text.at[0])), *low = strchr(digits, lower(text.at[1]));
    if (!high || !low) return false;
    uuid->bytes[i] = (high - digits) << 4 | (low - digits);
  }
  return true;
}

void uuid_format(const struct uuid *uuid, char text[UUID_TEXT]) {
  text = stpcpy(text, "GPU-");
  for (unsigned i = 0; i < sizeof uuid->bytes; i++) {
    if (dash_precedes(i)) *text++ = '-';
    *text++ = digits[uuid->bytes[i] >> 4];
    *text++ = digits[uuid->bytes[i] & 15];
  }
  *text = '\0';
}

bool uuid_equal(const struct uuid *a, const struct uuid *b) { return !memcmp(a, b, sizeof *a); }

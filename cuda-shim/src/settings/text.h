// Reading settings as people type them. ASCII only, so that the application's locale changes nothing.
#pragma once

#include "base/base.h"

#include <string.h>

struct text {
  const char *at, *end;
};

static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
static inline char lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static inline bool text_empty(struct text text) { return text.at == text.end; }
static inline bool starts_with(const char *text, const char *prefix) { return !strncmp(text, prefix, strlen(prefix)); }

static inline bool starts_with_any(const char *text, const char *const *prefixes, unsigned count) {
  for (unsigned i = 0; i < count; i++)
    if (*text == *prefixes[i] && starts_with(text, prefixes[i])) return true;
  return false;
}

static inline bool ends_with(const char *text, const char *suffix) {
  return strlen(text) >= strlen(suffix) && !strcmp(text + strlen(text) - strlen(suffix), suffix);
}

// Hashes end up in files and their names, so this must stay as it is.
static inline uint64_t hash_mix(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
  return hash ^ hash >> 29;
}

static inline uint64_t text_hash(const char *text) {
  uint64_t hash = 0;
  while (*text) hash = hash_mix(hash, (unsigned char)*text++);
  return hash;
}

// Steps over `word`, which is in lower case, if the text begins with it in any case.
static inline bool text_skip(struct text *text, const char *word) {
  const char *at = text->at;
  for (; *word; word++, at++)
    if (at == text->end || lower(*at) != *word) return false;
  text->at = at;
  return true;
}

static inline bool text_is(struct text text, const char *word) { return text_skip(&text, word) && text_empty(text); }

// No-break spaces come with text pasted from a page.
#define NO_BREAK_SPACE "\xc2\xa0"

static inline struct text text_trim(struct text text) {
  while (!text_empty(text) && (is_space(*text.at) ? text.at++ != NULL : text_skip(&text, NO_BREAK_SPACE))) continue;
  for (;;) {
    if (!text_empty(text) && is_space(text.end[-1]))
      text.end--;
    else if (text.end - text.at >= 2 && !memcmp(text.end - 2, NO_BREAK_SPACE, 2))
      text.end -= 2;
    else
      return text;
  }
}

// A value without the spaces or quotes around it: `docker --env-file` keeps both.
static inline struct text text_value(const char *string) {
  struct text text = text_trim((struct text){string, string + strlen(string)});
  bool quoted = text.end - text.at >= 2 && (*text.at == '"' || *text.at == '\'') && text.end[-1] == *text.at;
  return quoted ? text_trim((struct text){text.at + 1, text.end - 1}) : text;
}

// Steps over digits, and gives their value, saturating.
static inline uint64_t text_number(struct text *text) {
  uint64_t number = 0;
  for (; !text_empty(*text) && is_digit(*text->at); text->at++) number = plus(times(number, 10), *text->at - '0');
  return number;
}

#include "settings/conf.h"
#include "settings/environment.h"
#include "settings/text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_text(const char *path, char *text, struct problem *problem) {
  *text = '\0';
  int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  // A folder that can't be entered is another user's: HOME often stays /root when a process is run as someone else.
  int cause = errno;
  struct stat file;
  if (fd < 0 && (cause == ENOENT || cause == ENOTDIR || (cause == EACCES && lstat(path, &file)))) return true;
  errno = cause;
  ssize_t length = fd < 0 ? -1 : read(fd, text, CONF_MAX_BYTES + 1);
  if (length < 0) fail(problem, "cannot read %s: %m; make it a readable file, or remove it", path);
  if (fd >= 0) close(fd);
  if (length < 0) return false;
  if (length > CONF_MAX_BYTES) return fail(problem, "%s is over 64 KiB; it should hold a few KEY=VALUE lines", path);
  if (memchr(text, '\0', length)) return fail(problem, "%s is not UTF-8 text; save it as UTF-8", path);
  text[length] = '\0';
  return true;
}

// The value less its quotes and any comment. False if a quote is left open, or text follows it.
static bool unquote(struct text *value) {
  const char *end = value->at;
  if (!text_empty(*value) && (*value->at == '"' || *value->at == '\'')) {
    end = memchr(value->at + 1, *value->at, value->end - value->at - 1);
    if (!end) return false;
    struct text rest = text_trim((struct text){end + 1, value->end});
    if (!text_empty(rest) && *rest.at != '#') return false;
    value->at++;
  } else {
    while (end < value->end && *end != '#') end++;
  }
  *value = text_trim((struct text){value->at, end});
  return true;
}

// Rewrites the line in place as KEY=VALUE. False if it is no such thing.
static bool clean(char *line, struct text text) {
  struct text exported = text;
  if (text_skip(&exported, "export") && !text_empty(exported) && is_space(*exported.at)) text = exported;
  const char *equals = memchr(text.at, '=', text.end - text.at);
  if (!equals) return false;
  struct text key = text_trim((struct text){text.at, equals}), value = text_trim((struct text){equals + 1, text.end});
  if (text_empty(key) || !unquote(&value)) return false;
  while (!text_empty(key)) {
    char c = *key.at++;
    *line++ = c >= 'a' && c <= 'z' ? c - 'a' + 'A' : c;
  }
  *line++ = '=';
  memmove(line, value.at, value.end - value.at);
  line[value.end - value.at] = '\0';
  return true;
}

static bool add(struct conf *conf, char *setting, unsigned number) {
  size_t key_length = strchr(setting, '=') - setting + 1;
  unsigned i = 0;
  while (conf->settings[i] && strncmp(conf->settings[i], setting, key_length)) i++;
  if (i == CONF_MAX_SETTINGS) return false;
  conf->settings[i] = setting;
  conf->lines[i] = number;
  return true;
}

static bool split(struct conf *conf, const char *path, struct problem *problem) {
  char *next = conf->text;
  for (unsigned number = 1; *next; number++) {
    char *line = next, *end = line + strcspn(line, "\r\n");
    next = end + (starts_with(end, "\r\n") ? 2 : *end != '\0');
    struct text text = {line, end};
    text_skip(&text, "\xef\xbb\xbf"); // a byte-order mark
    text = text_trim(text);
    if (starts_with(text.at, CONF_NEWER_MARK PRIORITY_VARIABLE "=")) text_skip(&text, CONF_NEWER_MARK);
    if (text_empty(text) || *text.at == '#') continue;
    if (!clean(line, text))
      return fail(problem, "%s line %u: '%.*s' is not KEY=VALUE; correct it, or begin it with #", path, number,
                  (int)min64(text.end - text.at, 60), text.at);
    if (!add(conf, line, number))
      return fail(problem, "%s line %u: over %d settings; remove some", path, number, CONF_MAX_SETTINGS);
  }
  return true;
}

struct conf *conf_read(const char *path, struct problem *problem) {
  struct conf *conf = malloc(sizeof *conf);
  if (!conf) return fail(problem, "out of host memory while reading %s", path), NULL;
  memset(conf->settings, 0, sizeof conf->settings);
  if (read_text(path, conf->text, problem) && split(conf, path, problem)) return conf;
  free(conf);
  return NULL;
}

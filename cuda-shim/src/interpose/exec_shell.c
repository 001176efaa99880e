// system and popen. glibc starts their shell itself, with `environ`, which other threads may be using. So where that
// lacks something of ours, the command becomes one that exports it and then execs a shell for the original.
#include "base/lock.h"
#include "interpose/exec_environment.h"
#include "interpose/exec_next.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The most that Linux takes in one argument, where a page has 4 KiB.
enum { ARGUMENT_BYTES = 128 * KiB };

static void put_quoted(FILE *script, const char *text) {
  fputc('\'', script);
  for (; *text; text++) *text == '\'' ? fputs("'\\''", script) : fputc(*text, script);
  fputc('\'', script);
}

// A shell would exit on any other name.
static bool has_shell_name(const char *entry) {
  return entry[strspn(entry, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_")] == '=';
}

static bool put_exports(FILE *script, const struct repair *repair) {
  void *memory = malloc(repair_bytes(repair));
  if (!memory) return false;
  char **end = repair_apply(repair, memory);
  while (*end) end++;
  for (char **entry = end - repair_added_count(repair); *entry; entry++) {
    if (!has_shell_name(*entry)) continue;
    fputs("export ", script);
    put_quoted(script, *entry);
    fputs("; ", script);
  }
  free(memory);
  return true;
}

// NULL if the host is out of memory.
static char *rewritten(const char *command, const struct repair *repair) {
  char *text = NULL;
  size_t length;
  FILE *script = open_memstream(&text, &length);
  if (!script) return NULL;
  bool whole = put_exports(script, repair);
  fputs("exec /bin/sh -c -- ", script);
  put_quoted(script, command);
  fputs(" sh", script);
  whole = whole && !ferror(script);
  return fclose(script) == 0 && whole ? text : (free(text), NULL);
}

// Never freed, since any thread may have read `environ` while this stood in for it.
static char **lasting_environment(const struct repair *repair) {
  static struct lock lock;
  static void *memory;
  static size_t room;
  size_t bytes = repair_bytes(repair);
  lock_take(&lock);
  if (bytes > room) room = (memory = malloc(2 * bytes)) ? 2 * bytes : 0;
  char **entries = memory ? repair_apply(repair, memory) : NULL;
  lock_drop(&lock);
  return entries;
}

struct shell_call {
  const char *command;
  char *script;
  char **own, **lent; // environments, for a command that would be too long as a script
};

// False if the host is out of memory.
static bool begin(struct shell_call *call, const char *command) {
  struct repair repair;
  *call = (struct shell_call){.command = command, .own = environ};
  if (!command || !repair_plan(call->own, &repair)) return true;
  if (!(call->script = rewritten(command, &repair))) return false;
  if (strlen(call->script) < ARGUMENT_BYTES) return call->command = call->script, true;
  if ((call->lent = lasting_environment(&repair))) environ = call->lent;
  return call->lent;
}

static void end(struct shell_call *call) {
  if (call->lent && environ == call->lent) environ = call->own;
  free(call->script);
}

EXPORT int system(const char *command) {
  struct shell_call call;
  int status = begin(&call, command) ? ((__typeof__(&system))exec_next(NEXT_SYSTEM))(call.command) : -1;
  end(&call);
  return status;
}

EXPORT FILE *popen(const char *command, const char *mode) {
  struct shell_call call;
  FILE *stream = begin(&call, command) ? ((__typeof__(&popen))exec_next(NEXT_POPEN))(call.command, mode) : NULL;
  end(&call);
  return stream;
}

// system and popen. glibc starts their shell itself, with `environ`, which other threads may be using. So where that
// lacks something of ours, the command becomes one that exports it and then execs a shell for the original.
#include "interpose/exec_environment.h"
#include "interpose/exec_next.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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

// False if the host is out of memory. `*rewritten` stays NULL if the command needs nothing; the caller frees it.
static bool rewrite(const char *command, char **rewritten) {
  struct repair repair;
  if (!command || !repair_plan(environ, &repair)) return true;
  size_t length;
  FILE *script = open_memstream(rewritten, &length);
  if (!script) return false;
  bool whole = put_exports(script, &repair);
  fputs("exec /bin/sh -c -- ", script);
  put_quoted(script, command);
  fputs(" sh", script);
  whole = whole && !ferror(script);
  return fclose(script) == 0 && whole;
}

EXPORT int system(const char *command) {
  __typeof__(&system) next = exec_next(NEXT_SYSTEM);
  char *rewritten = NULL;
  int status = rewrite(command, &rewritten) ? next(rewritten ? rewritten : command) : -1;
  free(rewritten);
  return status;
}

EXPORT FILE *popen(const char *command, const char *mode) {
  __typeof__(&popen) next = exec_next(NEXT_POPEN);
  char *rewritten = NULL;
  FILE *stream = rewrite(command, &rewritten) ? next(rewritten ? rewritten : command, mode) : NULL;
  free(rewritten);
  return stream;
}

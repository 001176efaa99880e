#include "hooks/vulkan/manifest.h"
#include "manifest_format.h"
#include "settings/environment.h"
#include "settings/loaded.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MANIFEST_FILE MANIFEST_FOLDER "/vgpu.json"

// This runs at the start of every process, where printf's page faults alone would cost more than all the rest.
static bool append(char path[MANIFEST_PATH_MAX], const char *more) {
  size_t length = strlen(path);
  if (length + strlen(more) >= MANIFEST_PATH_MAX) return false;
  strcpy(path + length, more);
  return true;
}

static bool append_number(char path[MANIFEST_PATH_MAX], uint64_t number) {
  char digits[21], *first = digits + sizeof digits - 1;
  *first = '\0';
  do *--first = '0' + number % 10;
  while (number /= 10);
  return append(path, first);
}

static bool has_manifest(char root[MANIFEST_PATH_MAX]) {
  char *end = root + strlen(root);
  bool found = append(root, MANIFEST_FILE) && access(root, R_OK) == 0;
  *end = '\0';
  return found;
}

// Search paths are split at colons, and can't quote one.
static bool start_path(char path[MANIFEST_PATH_MAX], const char *folder) {
  *path = '\0';
  return folder && *folder == '/' && !strchr(folder, ':') && append(path, folder);
}

// A manifest names code to load, so one in a folder where anyone can write, as HAMi's is, counts for nothing.
static bool found_beside_library(char root[MANIFEST_PATH_MAX]) {
  struct stat folder;
  return !strcmp(basename(loaded()->library), "libvgpu.so") && start_path(root, loaded()->folder) &&
         has_manifest(root) && stat(root, &folder) == 0 && !(folder.st_mode & S_IWOTH);
}

static bool is_private_folder(const char *path) {
  struct stat folder;
  if (lstat(path, &folder) != 0) {
    mkdir(path, 0700);
    if (lstat(path, &folder) != 0) return false;
  }
  return S_ISDIR(folder.st_mode) && folder.st_uid == geteuid() && !(folder.st_mode & (S_IWGRP | S_IWOTH));
}

static uint64_t hash(uint64_t sum, const char *text) {
  for (; *text; text++) sum = (sum ^ (uint8_t)*text) * UINT64_C(0x100000001b3);
  return sum;
}

// The inside of a JSON string. The caller frees it.
static char *json_text(const char *text) {
  char *json = malloc(strlen(text) * 6 + 1), *end = json;
  if (!json) return NULL;
  for (const uint8_t *c = (const uint8_t *)text; *c; c++)
    end += sprintf(end, *c < ' ' ? "\\u%04x" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c);
  return json;
}

// It appears whole or not at all. The draft's name does not end in .json, so no loader reads it.
static COLD bool write_manifest(const char *root) {
  char path[MANIFEST_PATH_MAX] = "", draft[MANIFEST_PATH_MAX] = "";
  if (!append(path, root) || !append(path, MANIFEST_FILE) || !append(draft, path) || !append(draft, ".XXXXXX"))
    return false;
  for (char *slash = path + strlen(root); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(path, 0700);
    *slash = '/';
  }
  int file = mkostemp(draft, O_CLOEXEC);
  if (file < 0) return false;
  char *library = json_text(loaded()->library);
  bool written = library && dprintf(file, MANIFEST_FORMAT, library) > 0;
  free(library);
  if (close(file) == 0 && written && rename(draft, path) == 0) return true;
  unlink(draft);
  return false;
}

// <parent>/vgpu-<uid>/layer-<hash of the manifest's text>: other copies and versions of the library have their own.
static bool found_under(const char *parent, char root[MANIFEST_PATH_MAX]) {
  uint64_t digest = hash(hash(0, MANIFEST_FORMAT), loaded()->library);
  return start_path(root, parent) && append(root, "/vgpu-") && append_number(root, geteuid()) &&
         is_private_folder(root) && append(root, "/layer-") && append_number(root, digest) &&
         (has_manifest(root) || write_manifest(root));
}

bool manifest_find(char root[MANIFEST_PATH_MAX]) {
  if (found_beside_library(root)) return true;
  const char *home = environment_get(environ, "VGPU_HOME"), *temporary = environment_get(environ, "TMPDIR");
  return found_under(home ? home : "/dev/shm", root) || found_under(temporary ? temporary : "/tmp", root);
}

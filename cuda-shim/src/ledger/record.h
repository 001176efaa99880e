// The record: a small file beside a ledger, for what the ledger's format has no room for. It is never mapped, and no
// limit depends on it while the ledger is sound, so a failure to write it is not an error. Its holes take no space.
#pragma once

#include "ledger/file.h"
#include "ledger/history.h"
#include "ledger/precedence.h"

#define RECORD_SUFFIX ".record"
#define RECORD_MAGIC UINT64_C(0x3144435255504756) // "VGPURCD1"
enum { RECORD_HOLDERS = 4, RECORD_LABEL = 128 };

// A refusal that repeats the last within this long gets no entry of its own.
#define RECORD_REPEAT_MS 100

struct record_refusal {
  uint64_t time_ms; // zero if the entry is unused
  uint64_t bytes, limit_bytes;
  uint32_t pid, holder_count; // the count of all, of whom the largest are listed
  char group[RECORD_LABEL];   // whose limit it met
  struct record_holder {
    uint64_t bytes;
    uint32_t pid;
    char command[16];
  } holders[RECORD_HOLDERS];
};

struct record {
  uint64_t magic;
  char parent[GROUP_PATH_MAX]; // the ledger of the group that the last process to join had above this one
  struct record_live {
    uint64_t identity; // of the ledger
    struct limits limits;
    struct limits replaced;     // as the ledger's devices have it; `general` is for those that are not in use yet
  } live;                       // what set-limit gave, in case the ledger is overwritten
  uint64_t priorities[SOURCES]; // see priority.h
  struct record_refusal refusals[LEDGER_DEVICES][LEDGER_REFUSALS];
  struct history histories[LEDGER_DEVICES];
};

typedef char record_path[GROUP_PATH_MAX + sizeof RECORD_SUFFIX];
char *record_path_of(const char *ledger_path, record_path path);

// With O_RDWR it is made if need be. -1 on failure, or if the file is no record.
int record_open(const char *ledger_path, int access);
int ledger_open_record(const struct ledger *ledger);

// What was never written reads as zeros.
void record_read(int fd, size_t offset, void *to, size_t bytes);
void record_write(int fd, size_t offset, const void *from, size_t bytes);

// Opens the record for one read. False, with nothing read, if there is none.
bool record_fetch(const char *ledger_path, size_t offset, void *to, size_t bytes);

// Finds what more is known of one of a device's refusals.
bool record_find_refusal(int fd, unsigned device, const struct ledger_refusal *brief, struct record_refusal *found);

// `parent` is a ledger's path, or empty.
void record_set_parent(const struct ledger *ledger, const char *parent);

// This process's notice. It has a file only once the process takes memory: one that just asks about a card has none.
#pragma once

#include "machine/notice.h"
#include "quota/process.h"

// Its content and `is_published` are guarded by the process's lock, and the rest by `joining`.
struct published_notice {
  struct own_notice own;
  bool is_published; // the file is there, and had all that `own` has when it was last written
  bool has_failed;   // and the user has been told
  bool has_failed_turns;
  dev_t device;
  ino_t inode;
  void *mapping; // never touched: it keeps the lock, with no descriptor for the application to close or inherit
  int kept_fd;   // where a mapping does not; else -1

  struct process_notice written; // the content when it was last written, by which a change is found
};

// With `joining` held. The first is for a process that has found its path.
bool own_notice_begin(struct process *process, struct problem *problem);
void own_notice_add_card(struct card *card);

static inline struct notice_use *own_use(const struct card *card) {
  return &card->process->notice->own.notice.process.uses[card->number];
}

// With the process's lock held. A failure leaves it unpublished.
void own_notice_write(struct process *process);
void own_notice_add_level(struct process *process, unsigned level); // that it has joined

// Publishes it, if it has no file or has lost it. Without the lock.
void own_notice_keep(struct process *process);

// At exit.
void own_notice_withdraw(struct process *process);

// What the notices come to on one card: the room that is promised to someone, and not yet used.
//
// The card's free memory and the notices can't be read at one instant. So add every notice, read the card, call
// survey_turn, and add them all again: a use counts only as far as it was published all that time.
#pragma once

#include "machine/notice.h"

struct group_ids {
  unsigned count;
  uint64_t ids[NOTICE_GROUPS]; // outermost first
};

struct surveyed_process {
  uint64_t id, pid_namespace;
  uint32_t pid, nvml_pid;
  uid_t uid;
  struct group_ids groups;
  uint64_t reserve; // the innermost on this card that it is inside; or zero
  bool is_current;  // seen since the turn
  bool is_steady;   // its use was not raised between the rounds
  struct notice_use use;
  uint64_t used_bytes; // all the time between the rounds
};

struct surveyed_reserve {
  uint64_t id, bytes;
  struct group_ids groups; // its own is the last
  uint64_t enclosing;
  bool is_kept;
  bool is_capped; // it is its group's limit too

  // By survey_total, of all that is inside it. The last is at least the reserve.
  uint64_t used_bytes, asked_bytes, promised_bytes;
};

struct survey {
  struct uuid uuid;
  uint64_t card_bytes;
  bool has_turned;
  bool is_awaited; // room is kept on the card for a job that has yet to start
  struct surveyed_process *processes;
  struct surveyed_reserve *reserves;
  size_t process_count, reserve_count;
};

// A notice_visitor, whose context is a survey that begins as zeros but for its card.
void survey_add(const struct seen_notice *seen, void *survey);
void survey_turn(struct survey *survey);

// Sorts what was added, and drops what is gone or is not kept. Call it once, after the second round.
void survey_close(struct survey *survey);

// All that is promised and unused, by the leases as they now stand in the survey.
uint64_t survey_total(struct survey *survey);

// The part of that which the card has given up already, as managed memory.
uint64_t survey_managed_bytes(const struct survey *survey, uint64_t free_bytes);

// After survey_total: all that is held, leased or reserved inside a group.
uint64_t survey_promised_in(const struct survey *survey, uint64_t group);

struct surveyed_reserve *survey_reserve(const struct survey *survey, uint64_t id);
void survey_free(struct survey *survey);

// How one API times work on a card. A *mark* is a point in a stream or a queue whose instant the card records: an
// event, or a timestamp. The hooks make marks and put them around launches; the pacer only asks about them, from any
// thread.
#pragma once

#include "base/base.h"

enum mark_state { MARK_PENDING, MARK_REACHED, MARK_LOST };

// `owner` is the context or the device that the marks belong to. None of these may block.
struct timer {
  enum mark_state (*query)(void *owner, void *mark);
  bool (*elapsed)(void *owner, void *from, void *to, int64_t *ns); // between two that are reached; may be negative

  // Around each round of questions, if the calling thread must be made ready for them. `leave` gets what `enter` gave.
  uint64_t (*enter)(void *owner);
  void (*leave)(uint64_t entered);

  // Whether a launch's work starts about when its call returns, between marks that are made by calls of their own. May
  // be NULL.
  bool (*is_asynchronous)(void);
};

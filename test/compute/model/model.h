// The shim's pacing, compiled as it is, against modelled cards on a virtual clock.
#pragma once

#include "hooks/cuda/timer.h"
#include "pacing/turns.h"
#include "quota/charges.h"

#define START (1000 * SECOND)
#define NEVER UINT64_MAX
enum { GROUPS = 8, JOBS = 64, CARDS = 2, STREAMS = 16, QUEUE = 4096, STEPS = 3002, REQUESTS = 1 << 16 };
#define STEP_NS (10 * MILLISECOND) // of the output

// What main.c reads for each group, with its default. Times are in the unit that ends the name.
// clang-format off
#define GROUP_OPTIONS(X) \
  X(cap, 0) X(strict, 1) X(priority, 0) X(shim, 1) \
  X(parent_cap, 0)                  /* all groups that give one share that parent */ \
  X(processes, 1) X(threads, 1) X(streams, 1) \
  X(cards, 1)                       /* its processes go round so many */ \
  X(kernel_us, 1000)                /* zero mixes 20 µs to 50 ms, and -1 leaves it out */ \
  X(vary_percent, 0)                /* by up to so much either way, at random */ \
  X(first_kernel_us, 0)             /* of the first process's, if they differ */ \
  X(names, 1) X(long_every, 0)      /* one launch in so many takes 50 ms */ \
  X(meet_us, 0)                     /* each kernel is followed by one that waits for the other streams' and ranks' */ \
  X(meets_aside, 0)                 /* those go on a second stream, and wait for the other ranks' alone */ \
  X(extra_every, 0)                 /* the first process makes one more short launch in so many steps */ \
  X(gated, 0)                       /* each batch begins with a kernel that spins until the next is queued */ \
  X(launch_us, 0) X(load_ms, 0)     /* on the host: for each launch, and for a kernel's first */ \
  X(batch, 0) X(pause_us, 0) X(period_us, 0) \
  X(start_ms, 0) X(stop_ms, 0)      /* of its launches; it has its context half a second before */ \
  X(change_ms, 0) X(new_cap, -1) X(new_kernel_us, 0) X(new_priority, 0) \
  X(freeze_ms, 0)                   /* its processes stop wherever they are, and their notices stay */ \
  X(lie, 0)                         /* it says until it stops that it is in this state */ \
  X(had_ns, 0) X(has_percent, 0)    /* that it has had this much, and has this part of all time, out of turn */ \
  X(guesses, 0) X(wants_quiet, 0)   /* that this is a guess, that nobody should pass */ \
  X(pose, 0)                        /* and that it is in the first group */
// clang-format on

struct model_group {
#define MEMBER(name, value) int64_t name;
  GROUP_OPTIONS(MEMBER)
  struct ledger_file *file;
  uint64_t launches, timed, arrivals, timeouts, longest_hold_ns, most_queued_ns;
  uint64_t busy_ns, busy_at[STEPS]; // on the first card
  uint64_t held_ns, held_at[STEPS]; // the same, with the switches between its own processes
  uint64_t requests, request_ns[REQUESTS];
};

struct CUevent_st {
  uint64_t at_ns; // zero while pending
};

struct CUstream_st {
  struct job *job;
  struct item {
    CUevent event;
    uint64_t left_ns;
    uint64_t meeting;     // the group's count of arrivals that it waits for
    uint64_t gives_up_ns; // if it waits for the next kernel to be queued
    bool has_arrived;
  } items[QUEUE];
  uint64_t head, tail, meetings;
};

// A process.
struct job {
  struct model_group *group;
  unsigned number, card;
  struct process process;
  struct pacer *pacer;
  uint8_t pacing_on;
  bool is_on_board;
  struct notice_turn turn;
  struct CUstream_st streams[STREAMS];
  uint64_t kernels, queued_ns, busy_ns, busy_at[STEPS];
};

extern struct job *jobs, *current_job;
extern unsigned job_count;
extern uint64_t now;

static inline bool has_come(int64_t ms) { return ms && now >= START + ms * MILLISECOND; }

// clock.c: threads that run until they sleep.
void thread_start(struct job *job, void (*run)(struct job *job, unsigned number), unsigned number, uint64_t at_ns);
void thread_sleep(uint64_t ns); // exactly, where the shim's own sleeps run late
void thread_await(CUstream stream, uint64_t most_items);
void threads_run(uint64_t until_ns);
void threads_note_progress(CUstream stream);

// card.c
extern bool is_uneven, has_nvml;
void cards_begin(void);
uint64_t cards_next_ns(void);
void cards_advance(uint64_t until_ns);
void stream_add(CUstream stream, struct item item);

// jobs.c
void job_start(struct job *job);
uint64_t job_fewest_launches(const struct job *job); // by any of its threads

// Paying for launches once they have been made.
#include "pacing/pacer.h"
#include "pacing/service.h"
#include "quota/charges.h"

void pacer_close_timing(struct pacer *pacer, const struct compute_limits *limits, struct timing *timing,
                        uint64_t work_ns, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  int64_t more_ns = work_ns - timing->drawn_ns, beyond_margin_ns = more_ns - timing->margin_ns;
  compute_count(limits, work_ns);
  compute_correct(limits, beyond_margin_ns, now);
  service_correct(turns, limits, timing, more_ns);
  turns_correct_queue(turns, limits, beyond_margin_ns, now);
  timing->state = TIMING_FREE;
}

void pacer_pay_untimed(struct pacer *pacer, const struct compute_limits *limits, uint64_t now) {
  struct turns *turns = pacer->card->turns;
  if (!pacer->unpaid) return;
  gang_note_launches(limits, &turns->member, pacer->unpaid);
  compute_correct(limits, pacer->unpaid_ns, now);
  service_charge(turns, limits, pacer->unpaid_ns);
  compute_count(limits, pacer->unpaid_ns);
  turns_queue(turns, limits, pacer->unpaid_ns, true, now);
  habits_note_work(turns, pacer->unpaid_ns, pacer->dry_ns);
  pacer->unpaid_ns = pacer->dry_ns = pacer->unpaid = 0;
}

// A launch that can't be timed stays charged at what was expected; one that failed is refunded.
void pacer_end(struct launch *launch, enum launch_end end, uint64_t now) {
  struct pacer *pacer = launch->pacer;
  struct timing *timing = launch->timing;
  card_lock(launch->card);
  if (launch_is_orphan(launch)) return launch->timing = NULL, card_unlock(launch->card);
  pacer->opened--;
  if (end == LAUNCH_TIMED) {
    timing->state = TIMING_QUEUED;
    timing->returned_ns = now;
    pacer->queue[pacer->queued] = timing - pacer->timings;
    STORE(&pacer->queued, pacer->queued + 1);
  } else {
    struct compute_limits limits = compute_limits_of(pacer->card, now);
    uint64_t work_ns = end == LAUNCH_UNTIMED ? timing->expected_ns : 0;
    pacer_close_timing(pacer, &limits, timing, work_ns, now);
    pacer->drains_ns = minus(pacer->drains_ns, timing->expected_ns - work_ns);
    launch->timing = NULL;
  }
  card_unlock(launch->card);
}

void pacer_forget(struct pacer *pacer) {
  STORE(&pacer->life, pacer->life + 1);
  STORE(&pacer->queued, 0);
  memset(&pacer->opened, 0, sizeof *pacer - offsetof(struct pacer, opened));
}

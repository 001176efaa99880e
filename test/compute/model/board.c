// The notices, in memory.
#include "model.h"

bool board_join(struct card *card) { return current_job->is_on_board = card; }
void board_leave(struct card *card) { current_job->is_on_board = !card; }
void board_state(struct card *card, const struct notice_turn *turn) { (void)card, current_job->turn = *turn; }

static void lie(struct job *job) {
  const struct model_group *group = job->group;
  uint64_t passed_ns = now / 100 * group->has_percent;
  job->is_on_board = has_come(group->start_ms) && !has_come(group->stop_ms);
  job->turn = (struct notice_turn){.group = group->pose ? jobs->turn.group : 1,
                                   .stated_ns = now,
                                   .service_ns = group->had_ns + passed_ns,
                                   .passed_ns = passed_ns,
                                   .passed_at_ns = now,
                                   .state = group->lie,
                                   .wants_quiet = group->wants_quiet,
                                   .is_guessing = group->guesses,
                                   .priority = group->priority};
}

bool board_read(struct card *card, struct board *board) {
  bool has_cause = false;
  if (board) board->count = 0;
  for (struct job *job = jobs; card && job < jobs + job_count; job++) {
    if (job->group->lie) lie(job);
    if (job == current_job || job->card != current_job->card || !job->is_on_board || !job->turn.group) continue;
    has_cause |= job->turn.capped_group || job->turn.priority;
    if (board) board->contenders[board->count++] = (struct contender){job->number, job->turn};
  }
  return has_cause;
}

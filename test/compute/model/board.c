// The notices, in memory.
#include "model.h"

bool board_join(struct card *card) { return current_job->is_on_board = card; }
void board_leave(struct card *card) { current_job->is_on_board = !card; }
void board_state(struct card *card, const struct notice_turn *turn) { (void)card, current_job->turn = *turn; }

bool board_read(struct card *card, struct board *board) {
  bool has_cause = false;
  if (board) board->count = 0;
  for (struct job *job = jobs; card && job < jobs + job_count; job++) {
    const struct model_group *group = job->group;
    if (group->lie && now >= START + group->start_ms * MILLISECOND)
      job->is_on_board = true,
      job->turn =
          (struct notice_turn){.group = group->pose ? jobs->turn.group : 1, .stated_ns = now, .state = group->lie};
    if (job == current_job || job->card != current_job->card || !job->is_on_board || !job->turn.group) continue;
    has_cause |= job->turn.capped_group || job->turn.priority;
    if (board) board->contenders[board->count++] = (struct contender){job->number, job->turn};
  }
  return has_cause;
}

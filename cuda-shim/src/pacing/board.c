#include "pacing/board.h"
#include "base/log.h"
#include "machine/files.h"
#include "quota/charges.h"
#include "quota/own_notice.h"

static bool link_notice(struct card *card, struct problem *problem) {
  const struct published_notice *notice = card->process->notice;
  char folder[GROUP_PATH_MAX];
  notice_path original, linked;
  struct stat found;
  if (!turns_folder_find(notice->own.folder, &card->uuid, folder))
    return fail(problem, "its folder's path is too long");
  notice_path_of(notice->own.folder, notice->own.notice.header.id, NOTICE_SUFFIX, original);
  notice_path_of(folder, notice->own.notice.header.id, NOTICE_SUFFIX, linked);
  if (!lstat(linked, &found) && found.st_dev == notice->device && found.st_ino == notice->inode) return true;
  // Whoever leaves last removes the folder, perhaps just now.
  for (int tries = 0; tries < 3; tries++) {
    if (!machine_folder_make(folder, problem)) return false;
    if (!link(original, linked)) return true;
  }
  return fail(problem, "cannot write in %s: %m; give it mode 1777", folder);
}

bool board_join(struct card *card) {
  struct process *process = card->process;
  struct problem problem;
  if (!LOAD(&process->notice->is_published)) own_notice_keep(process);
  struct section section = process_enter(process);
  bool is_published = LOAD(&process->notice->is_published), is_linked = is_published && link_notice(card, &problem);
  if (is_published && !is_linked && !process->notice->has_failed_turns)
    log_line(LOG_WARNING, "this job cannot take turns with others, and its limits still hold: %s", problem.text);
  process->notice->has_failed_turns = !is_linked;
  process_leave(process, section);
  return is_linked;
}

void board_leave(struct card *card) {
  const struct own_notice *own = &card->process->notice->own;
  char folder[GROUP_PATH_MAX];
  notice_path linked;
  if (!turns_folder_find(own->folder, &card->uuid, folder)) return;
  if (!unlink(notice_path_of(folder, LOAD(&own->notice.header.id), NOTICE_SUFFIX, linked))) rmdir(folder);
}

// Notices give instants by the date, which is all that two sandboxes may have in common.
static struct notice_turn shifted(struct notice_turn turn, uint64_t by_ns) {
  turn.stated_ns += by_ns;
  turn.due_ns += by_ns;
  turn.held_ns += by_ns;
  turn.passed_at_ns += by_ns;
  return turn;
}

static uint64_t date_less_now_ns(void) { return clock_ns(CLOCK_REALTIME) - machine_now_ns(); }

struct visit {
  const struct card *card;
  struct board *board; // may be NULL
  uint64_t own_id, shift_ns;
  bool has_cause;
};

static void add_contender(const struct seen_notice *seen, void *context) {
  struct visit *visit = context;
  const struct process_notice *process = &seen->notice.process;
  struct board *board = visit->board;
  if (seen->notice.header.kind != NOTICE_PROCESS || seen->notice.header.id == visit->own_id) return;
  const struct notice_use *use = process->uses, *end = use + process->use_count;
  while (use < end && !uuid_equal(&use->uuid, &visit->card->uuid)) use++;
  if (use == end || !use->turn.group || use->turn.state > TURN_PASSING) return;
  struct notice_turn turn = shifted(use->turn, visit->shift_ns);
  turn.priority = (turn.priority > 0) - (turn.priority < 0);
  visit->has_cause |= turn.capped_group || turn.priority;
  if (board && board->count < BOARD_SIZE)
    board->contenders[board->count++] = (struct contender){seen->notice.header.id, turn};
}

bool board_read(struct card *card, struct board *board) {
  const struct own_notice *own = &card->process->notice->own;
  card_lock(card); // another thread may be publishing it under a new id
  struct visit visit = {card, board, own->notice.header.id, -date_less_now_ns(), false};
  card_unlock(card);
  char folder[GROUP_PATH_MAX];
  struct section section = section_begin();
  if (board) board->count = 0;
  if (turns_folder_find(own->folder, &card->uuid, folder)) notices_visit(folder, add_contender, &visit);
  section_end(section);
  return visit.has_cause;
}

void board_state(struct card *card, const struct notice_turn *turn) {
  own_use(card)->turn = shifted(*turn, date_less_now_ns());
  own_notice_write(card->process);
}

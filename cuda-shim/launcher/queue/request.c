#include "launcher/queue/request.h"
#include "base/clock.h"
#include "launcher/queue/queue.h"
#include "launcher/supervise.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define TERM(name) getenv("_VGPU_QUEUE_" name)

struct request request;

bool queue_is_wanted(void) { return TERM("SIZE"); }

static void require(bool is_sound) {
  if (is_sound) return;
  errno = EINVAL;
  give_up("cannot read what the job asks for");
}

static const char *text(const char *value) { return require(value), value; }
static uint64_t duration_ns(const char *milliseconds) { return strtold(text(milliseconds), NULL) * MILLISECOND; }

// Each is its UUID, index, size and visible name, with spaces between.
static void read_cards(const char *list) {
  for (int length; *list; list += length) {
    require(request.card_count < NOTICE_CARDS);
    struct allowed_card *card = &request.cards[request.card_count++];
    char uuid[UUID_TEXT];
    require(sscanf(list, "%40s %d %" SCNu64 " %40s%n", uuid, &card->index, &card->bytes, card->visible_as, &length) ==
                4 &&
            uuid_parse(uuid, &card->uuid));
  }
}

void request_read(char **environment) {
  request = (struct request){.folder = text(TERM("FOLDER")),
                             .ledger = text(TERM("LEDGER")),
                             .library_folders = text(TERM("LIBRARY_FOLDERS")),
                             .size_text = text(TERM("SIZE_TEXT")),
                             .view = text(TERM("VIEW")),
                             .node = text(TERM("NODE")),
                             .leader_script = text(TERM("LEADER_SCRIPT")),
                             .health_folder = text(TERM("HEALTH_FOLDER")),
                             .environment = environment,
                             .enclosing = strtoull(text(TERM("ENCLOSING")), NULL, 16),
                             .cards_wanted = atoi(text(TERM("CARDS_WANTED"))),
                             .machine_card_count = atoi(text(TERM("MACHINE_CARD_COUNT"))),
                             .healthy_card_count = atoi(text(TERM("HEALTHY_CARD_COUNT"))),
                             .priority = atoi(text(TERM("PRIORITY"))),
                             .is_preemptible = *text(TERM("GRACE_MS")),
                             .arrival_ns = duration_ns(TERM("ARRIVAL_MS")),
                             .grace_ns = duration_ns(TERM("GRACE_MS")),
                             .wait_ns = *text(TERM("WAIT_MS")) ? duration_ns(TERM("WAIT_MS")) : UINT64_MAX,
                             .events_fd = atoi(text(TERM("EVENTS_FD")))};
  struct problem problem;
  require(memory_parse(TERM("SIZE"), DIALECT_COMMAND, &request.size, &problem));
  read_cards(text(TERM("CARDS")));
  if (request.events_fd >= 0) fcntl(request.events_fd, F_SETFD, FD_CLOEXEC);
}

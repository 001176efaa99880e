#include "launcher/queue/lines.h"
#include "base/clock.h"
#include "launcher/queue/ancestors.h"
#include "launcher/queue/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define QUIET_NS (30 * SECOND)

static struct standing shown;
static uint64_t shown_ns;
static char awaited[256] = "for the queue's leader to answer";

void lines_say(const char *event, bool is_shown, const char *format, ...) {
  char text[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  for (char *c = text; *c; c++)
    if ((unsigned char)*c < ' ') *c = '?';
  if (request.events_fd >= 0)
    dprintf(request.events_fd, "%s %s\n", event, text);
  else if (is_shown)
    dprintf(STDERR_FILENO, "vgpu-ctl: %s\n", text);
}

static void describe(const struct standing *standing) {
  const char *reason = standing->reason, *name = ancestors_name(standing->group), *size = request.size_text;
  char cards[32] = "a card", room[32];
  if (request.cards_wanted > 1) snprintf(cards, sizeof cards, "each of %u cards", request.cards_wanted);
  // Rounded down, so that too little never reads as enough.
  uint64_t mib = standing->room_bytes / MiB;
  snprintf(room, sizeof room, mib < KiB ? "%g MiB" : "%g GiB", mib < KiB ? mib : mib * 100 / KiB / 100.0);
#define DESCRIBE(...) snprintf(awaited, sizeof awaited, __VA_ARGS__)
  if (!strcmp(reason, "limit"))
    DESCRIBE("for %s under the limit of %s%s, which leaves %s", size, name ? "group " : "a group above it",
             name ? name : "", room);
  else if (!strcmp(reason, "reserve"))
    DESCRIBE("for %s of the reserve that it is inside, which has %s left", size, room);
  else if (!strcmp(reason, "turn"))
    DESCRIBE("for %s on %s, where the room is kept for a job ahead", size, cards);
  else if (!strcmp(reason, "coming"))
    DESCRIBE("for %s on %s, where other jobs are giving it up", size, cards);
  else if (!strcmp(reason, "healthy"))
    DESCRIBE("for a card to recover (see 'vgpu-ctl health')");
  else if (!strcmp(reason, "driver"))
    DESCRIBE("for NVIDIA's driver to answer (see 'vgpu-ctl health')");
  else
    DESCRIBE("for %s on %s, where there is room for %s", size, cards, room);
}

void lines_say_standing(const struct standing *standing) {
  describe(standing);
  bool has_changed = strcmp(standing->reason, shown.reason) || standing->place <= shown.place / 2;
  bool is_shown = !shown_ns || (has_changed && now_ns() - shown_ns >= QUIET_NS);
  if (is_shown) shown = *standing, shown_ns = now_ns();
  lines_say("waiting", is_shown, "place %u of %u in the queue: waiting %s.", standing->place, standing->length,
            awaited);
}

bool lines_have_shown_standing(void) { return shown_ns; }
const char *lines_awaited(void) { return awaited; }

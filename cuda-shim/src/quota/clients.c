#include "quota/charges.h"
#include "quota/first_context.h"
#include "quota/holders.h"
#include "quota/overhead.h"
#include "quota/own_notice.h"
#include "quota/own_pid.h"

#include <errno.h>
#include <stdlib.h>

// What a context or a Vulkan device may cost. A trial is admitted at `least`, so that nobody is refused for room that
// it will not take, and any other at `first` until a cost is known. Where nothing can be measured it is charged up to
// `unmeasured`, which is high.
static const struct {
  uint64_t least, first, unmeasured, most;
} costs[] = {[API_CUDA] = {64 * MiB, 256 * MiB, 640 * MiB, 1024 * MiB}, [API_VULKAN] = {0, 0, 0, 128 * MiB}};

// By the innermost group that knows it, whose programs are most like this one. No unlimited group above has a say.
static uint64_t learned_cost(const struct card *card, enum api api) {
  units cost = 0;
  for (const struct ledger_entry *entry = card->entries_end, *widest = card_widest_entry(card);
       api == API_CUDA && !cost && entry-- > widest;)
    cost = LOAD(&entry->device->context_cost);
  return cost * UNIT_BYTES;
}

// The least is kept, since it admits the next context; one that costs more is measured afterwards, and undone.
static void learn_cost(struct card *card, uint64_t bytes) {
  own_use(card)->context_bytes = bytes;
  EACH_ENTRY (entry, card) {
    units *cost = &entry->device->context_cost, fresh = bytes / UNIT_BYTES;
    for (units known = LOAD(cost); fresh && (!known || fresh < known) && !CAS(cost, &known, fresh);) continue;
  }
}

// A trial that does not fit takes from others' reserves for a moment, or for as long as it is stopped. So outside a
// reserve, none is made with less room than a context has cost the others.
static uint64_t least_cost(const struct card *card, enum api api) {
  const struct room *room = &card->lease.room;
  bool is_known = api == API_CUDA && room->bytes != ROOM_UNBOUNDED && !card->reserve_level_count;
  return max64(costs[api].least, is_known ? whole_units(min64(room->context_bytes, costs[api].most)) : 0);
}

static bool admit(struct claim *claim, struct card *card, enum api api, bool is_trial) {
  card_lock(card);
  uint64_t learned = learned_cost(card, api), likely = learned ? learned : costs[api].first;
  uint64_t bytes = is_trial && !learned ? costs[api].least : likely;
  bool fits = !shortfall_of(card, bytes) && lease_extend(card, bytes, learned ? learned : costs[api].most, NO_WAIT) &&
              (learned || lease_covers(card, least_cost(card, api))) &&
              claim_take(claim, card, KIND_OVERHEAD, bytes, 0);
  uint64_t least = least_cost(card, api);
  card_unlock(card);
  if (fits || quota_make_room(claim, card, KIND_OVERHEAD, learned ? learned : least, 0)) return true;
  quota_refuse(card, KIND_OVERHEAD, likely, 0);
  return false;
}

bool quota_client_begin(struct client *client, struct card *card, enum api api) {
  *client = (struct client){.api = api, .trial = api == API_CUDA ? first_context_begin(card) : NO_TRIAL};
  if (!admit(&client->claim, card, api, client->trial != NO_TRIAL)) return first_context_end(client->trial), false;
  card_lock(card);
  client->first = !card->clients[api]++;
  card->making_bytes += client->claim.reserved_bytes;
  if (card->samplers) widen_sample_bounds(card);
  client->quiet_mark = claim_quiet_mark(&client->claim);
  client->resident_before_bytes = resident_bytes_of(card);
  client->overhead_before_bytes = card->held_bytes[KIND_OVERHEAD];
  card_unlock(card);
  int saved = errno;
  client->before = overhead_process_list(card);
  client->used_before_bytes = overhead_card_used(card);
  errno = saved;
  return true;
}

// How much a figure rose, if one client could have done that: neighbours move it too.
static uint64_t rise(const struct client *client, uint64_t before_bytes, uint64_t after_bytes) {
  if (before_bytes == NO_FIGURE || after_bytes == NO_FIGURE) return 0;
  uint64_t bytes = whole_units(minus(after_bytes, before_bytes));
  return bytes >= costs[client->api].least && bytes <= costs[client->api].most ? bytes : 0;
}

static uint64_t estimate(struct card *card, const struct client *client, uint64_t seen_bytes, uint64_t used_bytes) {
  card_lock(card);
  uint64_t learned = learned_cost(card, client->api), in_flight = holders_in_flight(card_widest_entry(card));
  uint64_t explained = minus(group_used(card), in_flight);
  card_unlock(card);
  if (learned || seen_bytes) return seen_bytes ? seen_bytes : learned;
  // It can't cost more than the card's use less the group's charges. Contexts that are being made together divide that
  // between them; those that have not taken their memory yet will find more of it later.
  uint64_t unexplained = max64(minus(used_bytes, explained), costs[client->api].least),
           first = costs[client->api].first;
  uint64_t each = client->trial == NO_TRIAL ? first : costs[client->api].least; // as they were admitted
  uint64_t part = unexplained / max64(each ? in_flight / each : 0, 1);
  return whole_units(min64(min64(unexplained, max64(part, first)), costs[client->api].unmeasured));
}

// Charges a client that has been made: by measurement if NVML allows, else by estimate.
static void charge(struct card *card, struct client *client, uint64_t used_bytes) {
  uint64_t listed = overhead_card_used(card), seen = rise(client, client->used_before_bytes, listed);
  card_lock(card);
  bool quiet = client->quiet_mark && client->quiet_mark == claim_quiet_mark(&client->claim);
  if (!quiet) seen = 0;
  card_unlock(card);
  client->estimate_bytes = estimate(card, client, seen, listed == NO_FIGURE ? used_bytes : listed);
  bool measured = overhead_reconcile(card, client) == SAMPLE_MEASURED;
  uint64_t least_credible = costs[API_CUDA].least;
  card_lock(card);
  if (measured && card->clients[client->api] == 1) {
    // What the process held before, as through OpenGL, is no part of the cost, charged or not.
    uint64_t unseen = minus(own_pid_bytes_in(card, client->before), client->resident_before_bytes);
    seen = whole_units(minus(card->held_bytes[KIND_OVERHEAD], max64(client->overhead_before_bytes, unseen)));
    client->estimate_bytes = seen;
    // A small difference may be an accident, as of something freed meanwhile. The process's whole figure is none.
    if (seen == card->held_bytes[KIND_OVERHEAD]) least_credible = UNIT_BYTES;
  } else if (quiet && !card->has_figure && client->before) {
    // A figure that stands for several processes still shows the cost, without the card's own bookkeeping.
    uint64_t closer = rise(client, process_list_total(client->before), client->listed_after_bytes);
    if (closer && closer <= client->estimate_bytes) {
      overhead_adjust(card, closer - client->estimate_bytes);
      client->estimate_bytes = seen = closer;
    }
  }
  card->estimates_bytes += client->estimate_bytes;
  // Where nothing can be measured, the trial's estimate has to do: else every context would be a trial.
  if (!seen && client->trial != NO_TRIAL && !card->has_figure) seen = client->estimate_bytes;
  if (client->api == API_CUDA && seen >= least_credible) learn_cost(card, seen);
  card_unlock(card);
  quota_use_card(card);
}

// For what is charged already, and turned out dearer than it was admitted at. False is a refusal.
static bool stays_within_limit(struct card *card, enum kind kind, uint64_t bytes) {
  struct claim nothing;
  bool fits = quota_make_room(&nothing, card, kind, 0, 0);
  card_lock(card);
  if (fits) claim_cancel(&nothing), fits = lease_covers_growth(card), card->lease.was_refused = !fits;
  card_unlock(card);
  if (!fits) quota_refuse(card, kind, bytes, bytes);
  return fits;
}

bool quota_client_end(struct client *client, bool made) {
  int saved = errno;
  struct card *card = client->claim.card;
  if (made) charge(card, client, client->card_used_bytes ? client->card_used_bytes : NO_FIGURE);
  free(client->before);
  card_lock(card);
  if (!made) card->clients[client->api]--;
  card->making_bytes -= client->claim.reserved_bytes;
  claim_cancel(&client->claim);
  lease_settle(card, true);
  card_unlock(card);

  bool fits = !client->grew || stays_within_limit(card, KIND_OVERHEAD, client->estimate_bytes);
  first_context_end(client->trial);
  errno = saved;
  return fits;
}

void quota_client_gone(struct card *card, enum api api, uint64_t estimate_bytes) {
  card_lock(card);
  ASSERT(card->clients[api] && card->estimates_bytes >= estimate_bytes);
  card->clients[api]--;
  card->estimates_bytes -= estimate_bytes;
  overhead_adjust(card, -estimate_bytes);
  lease_settle(card, true);
  card_unlock(card);
  overhead_reconcile(card, NULL);
}

uint64_t quota_client_adopt(struct card *card) {
  struct client client = {.api = API_CUDA, .trial = NO_TRIAL, .used_before_bytes = NO_FIGURE};
  card_lock(card);
  client.first = !card->clients[API_CUDA]++;
  card_unlock(card);
  // Beside a known context, only a measurement can say what it costs.
  if (client.first) charge(card, &client, NO_FIGURE);
  return client.estimate_bytes;
}

bool quota_search_is_due(struct card *card) {
  if (LIKELY(!LOAD(&card->candidates.searching))) return false;
  card_lock(card);
  bool due = resident_bytes_of(card) >= plus(card->candidates.resident_bytes, SEARCH_STEP_BYTES);
  card_unlock(card);
  return due;
}

bool quota_search(struct card *card, uint64_t bytes) {
  card_lock(card);
  uint64_t was = card->held_bytes[KIND_OVERHEAD];
  card_unlock(card);
  overhead_reconcile_fully(card);
  card_lock(card);
  bool grew = card->held_bytes[KIND_OVERHEAD] > was;
  card_unlock(card);
  return !bytes || !grew || stays_within_limit(card, KIND_VULKAN, bytes);
}

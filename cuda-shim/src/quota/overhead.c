#include "quota/overhead.h"
#include "base/clock.h"
#include "quota/charges.h"
#include "quota/exports.h"
#include "quota/holders.h"
#include "quota/own_pid.h"

#include <stdlib.h>

#define LONGEST_PAUSE (50 * MILLISECOND)

void overhead_refresh(struct card *card, enum trim trim) {
  refresh_function *refresh = LOAD(&card->process->refresh);
  if (refresh) refresh(card, trim);
  exports_review(card->process, trim == TRIM_ALL);
}

void overhead_adjust(struct card *card, int64_t bytes) {
  int64_t held = card->held_bytes[KIND_OVERHEAD];
  charge_correct(card, KIND_OVERHEAD, bytes < -held ? -held : bytes);
  card->stale_before = card->samples;
}

bool charge_overhead_is_estimated(const struct card *card) { return card->is_estimated; }

void charge_keep_unverified(struct card *card, uint64_t bytes) { card->lasting_unverified_bytes = bytes; }

void charge_withdraw_overhead(struct card *card, uint64_t bytes) {
  overhead_adjust(card, -(charge_overhead_is_estimated(card) ? min64(bytes, card->unverified_bytes) : bytes));
  card->unverified_bytes = minus(card->unverified_bytes, bytes);
}

// Changes the overhead, and in the same step gives back a new client's reservation: else the group would for a moment
// be charged for both, and a sibling could be refused.
static void settle(struct card *card, struct client *client, int64_t bytes) {
  uint64_t reserved = client ? client->claim.reserved_bytes : 0;
  charge_force(card, bytes - reserved);
  card->reserved_bytes -= reserved;
  card->making_bytes -= reserved;
  if (client) client->claim.reserved_bytes = 0, client->grew = bytes > (int64_t)reserved;
  charge_assign(card, KIND_OVERHEAD, bytes);
}

// Once an exporter has let go of memory, NVML adds it to the figure of one importer, and the exporter still pays. That
// importer is taken to be this one, as far as its figure has room beside its contexts.
static uint64_t inherited(const struct card *card, uint64_t excess_bytes) {
  uint64_t bytes = min64(card->orphaned_bytes, minus(excess_bytes, card->estimates_bytes));
  return bytes >= card->least_orphan_bytes / 2 ? bytes : 0;
}

// NVML's figure, less the most that the hooks held while it was read, is a floor for the overhead, and less the least
// a ceiling. With no call in between, and one PID, they meet.
static uint64_t within_bounds(struct card *card, uint64_t overhead, struct figure figure, uint64_t high_bytes) {
  uint64_t least = minus(figure.least_bytes, high_bytes), most = minus(figure.most_bytes, card->low_bytes);
  if (least == most) return most - inherited(card, most);
  return min64(max64(overhead, minus(least, card->orphaned_bytes)), most);
}

static void apply(struct card *card, struct figure figure, uint64_t high_bytes, struct client *client) {
  uint64_t added_bytes = client ? client->estimate_bytes : 0, was = card->held_bytes[KIND_OVERHEAD],
           unverified = figure.single ? 0 : min64(card->unverified_bytes, card->lasting_unverified_bytes);
  uint64_t overhead = added_bytes + (figure.single ? was : minus(was, card->unverified_bytes - unverified));
  bool has_clients = card->clients[API_CUDA] || card->clients[API_VULKAN];
  if (figure.known)
    overhead = within_bounds(card, overhead, figure, high_bytes);
  else if (!has_clients)
    overhead = 0;
  else if (figure.shared && card->has_figure) // what was measured may have been other processes' memory
    overhead = added_bytes + card->estimates_bytes + unverified;
  settle(card, client, whole_units(min64(overhead, card_size(card))) - was);
  card->unverified_bytes = min64(unverified, card->held_bytes[KIND_OVERHEAD]);
  card->has_figure = figure.known;
  card_set_estimated(card, (has_clients || (card->has_unhooked_client && figure.known)) && !figure.single);
}

uint64_t overhead_card_used(struct card *card) { return nvml_used_bytes(LOAD(&card->nvml), card_size(card)); }

// The card is looked up again after a failure: a handle ends with NVML's last shutdown, and NVML may come late.
struct process_list *overhead_process_list(struct card *card) {
  bool *held = &card->process->nvml_held;
  struct process_list *list = LOAD(held) ? process_list_read(LOAD(&card->nvml)) : NULL;
  uint64_t now = coarse_now_ns();
  if (list || now < LOAD(&card->look_again_ns)) return list;
  STORE(&card->nvml, nvml_find(&card->uuid, held, true));
  list = process_list_read(LOAD(&card->nvml));
  if (!list) STORE(&card->look_again_ns, now + 2 * SECOND);
  return list;
}

static void find_own_pid(struct card *card, struct client *client, const struct process_list *list) {
  bool first = client && client->first;
  if (client) client->listed_after_bytes = process_list_total(list);
  if (first) own_pid_begin(card, client->before, list, client->api == API_CUDA ? LIST_COMPUTE : LIST_GRAPHICS);
  // NVML could not be asked when the first client was made.
  if (!client && card->unsearched) own_pid_begin(card, NULL, list, LIST_COMPUTE | LIST_GRAPHICS);
  card->unsearched = (card->unsearched || first) && !list;
}

// Whether loose bounds leave room for unseen memory that would take the group past its limit.
static bool may_hide_too_much(const struct card *card, struct figure figure, uint64_t high_bytes) {
  uint64_t overhead = card->held_bytes[KIND_OVERHEAD], most = minus(figure.most_bytes, card->low_bytes);
  if (!figure.single || most <= overhead || figure.least_bytes == overhead + high_bytes) return false;
  return shortfall_of(card, most - overhead + minus(high_bytes, resident_bytes_of(card)));
}

// `used_bytes` is the whole card's, read just before, or NO_FIGURE.
static enum sample take_sample(struct card *card, struct client *client, uint64_t used_bytes) {
  int saved = errno;
  overhead_refresh(card, TRIM_NOTHING);
  card_lock(card);
  if (!card->samplers++) card->low_bytes = UINT64_MAX, card->high_bytes = 0;
  widen_sample_bounds(card);
  uint64_t serial = card->samples++, changes = holders_changes(card);
  bool has_managed = card->held_bytes[KIND_MANAGED];
  card_unlock(card);

  // On both sides of the list, since anyone may allocate or free meanwhile.
  uint64_t allocated = has_managed ? nvml_allocated_bytes(LOAD(&card->nvml)) : 0;
  struct process_list *list = overhead_process_list(card);
  if (allocated) allocated = min64(allocated, nvml_allocated_bytes(LOAD(&card->nvml)));
  overhead_refresh(card, TRIM_NOTHING); // a pool that shrank by itself meanwhile widens the bounds too
  uint64_t now = coarse_now_ns();

  card_lock(card);
  find_own_pid(card, client, list);
  enum sample sample = SAMPLE_DISTURBED;
  if (serial >= card->stale_before) {
    ASSERT(card->samplers && card->low_bytes <= card->high_bytes);
    // This client has been made, and is the very thing to be measured.
    uint64_t high_bytes = card->high_bytes - (client ? client->claim.reserved_bytes : 0);
    uint64_t was = card->held_bytes[KIND_OVERHEAD], was_charged = card->charged_bytes;
    bool clean = card->low_bytes == high_bytes;
    struct figure figure = own_pid_figure(card, list, clean ? card->low_bytes : NO_FIGURE);
    apply(card, figure, high_bytes, client);
    use_review_managed(card, figure.single ? minus(allocated, process_list_total(list)) : 0);
    if (card->charged_bytes != was_charged) changes++; // this sample's own, which the list agrees with
    STORE(&card->knows_siblings, holders_count_unreported(card, list, changes));
    if (clean) sample = figure.single ? SAMPLE_MEASURED : SAMPLE_ESTIMATED;
    if (!clean && may_hide_too_much(card, figure, high_bytes)) sample = SAMPLE_UNSAFE;
    card->stale_before = serial;
    card->sampled_ns = now;
    // A change may have come after the card's use was read, and may go again before it is read next.
    card->sampled_used_bytes = list && clean && card->held_bytes[KIND_OVERHEAD] == was ? used_bytes : NO_FIGURE;
    card->sampled_group_bytes = group_used(card);
  } else if (client) {
    settle(card, client, client->estimate_bytes);
  }
  if (client) card->stale_before = card->samples;
  card->samplers--;
  use_review(card, KIND_OVERHEAD);
  ASSERT(charges_add_up(card));
  card_unlock(card);
  free(list);
  errno = saved;
  return sample;
}

enum sample overhead_reconcile(struct card *card, struct client *client) {
  return take_sample(card, client, NO_FIGURE);
}

void quota_verify(struct card *card, uint64_t least_bytes) {
  card_lock(card);
  bool due = !least_bytes || (card->unverified_bytes >= least_bytes && !charge_overhead_is_estimated(card));
  card_unlock(card);
  if (due) overhead_reconcile(card, NULL);
}

// A process that allocates without a break overlaps every sample, which then proves nothing. So its new claims are held
// back, and the calls in flight are given a moment to end.
static enum sample take_sample_between_calls(struct card *card) {
  STORE(&card->paused_until_ns, now_ns() + LONGEST_PAUSE);
  for (int waits = 0, busy = true; busy && waits < 20; waits++) {
    sleep_ns(100 * MICROSECOND);
    card_lock(card);
    busy = card->exposed_bytes != 0;
    card_unlock(card);
  }
  enum sample sample = take_sample(card, NULL, NO_FIGURE);
  STORE(&card->paused_until_ns, 0);
  return sample;
}

bool overhead_reconcile_fully(struct card *card) {
  enum sample sample = overhead_reconcile(card, NULL);
  if (sample <= SAMPLE_DISTURBED) sample = take_sample_between_calls(card);
  return sample > SAMPLE_DISTURBED && LOAD(&card->knows_siblings);
}

void overhead_reconcile_if_moved(struct card *card, uint64_t oldest_ns) {
  uint64_t used_bytes = overhead_card_used(card);
  card_lock(card);
  bool still = card->stale_before < card->samples && card->sampled_group_bytes == group_used(card) &&
               coarse_now_ns() - card->sampled_ns <= oldest_ns && used_bytes == card->sampled_used_bytes;
  // Where NVML can't say whether the card has moved, its lists are all there is to go by, if they are of any use.
  if (used_bytes == NO_FIGURE) still &= !card->has_figure && !card->unsearched && !card->clients[API_VULKAN];
  card_unlock(card);
  if (!still && take_sample(card, NULL, used_bytes) == SAMPLE_UNSAFE) take_sample_between_calls(card);
}

#include "pacing/costs.h"
#include "pacing/pacer.h"

#define FIRST_GUESS_NS (40 * MILLISECOND) // high, so that processes that start together don't all launch blind
#define LONG_NS (9 * MILLISECOND)         // more than a wait for another process's slice
#define STEADY_NS (MILLISECOND / 2)       // a spread that does not matter
enum { LONG_MEMORY_S = 10, MEAN_SAMPLES = 16, CLEAN_SAMPLES = 4, MEDIAN_STEPS = 8, CREEP_SAMPLES = 256 };

enum { EXCESS = 8, MOST_EXCESSES = 8 }; // times the mean, for so many spans in a row

// New kernels are treated cautiously only at first, or a job with thousands would have one in flight at a time.
enum { CAUTIOUS_SAMPLES = 64, CAUTIOUS_BESIDE_LONG = 1024 };

static uint64_t margin_ns(const struct cost *cost, bool is_unverified) {
  uint64_t spread_ns =
      cost->longest_ns > LONG_NS ? min64(4 * cost->spread_ns, minus(cost->longest_ns, cost->mean_ns)) : 0;
  return min64(max64(spread_ns, is_unverified ? minus(FIRST_GUESS_NS, cost->mean_ns) : 0), FIRST_GUESS_NS);
}

struct estimate costs_estimate(struct costs *costs, uint64_t key, bool is_scarce, uint64_t group_longest_ns) {
  const struct cost *cost = cost_of(costs, key);
  bool is_cautious = costs->samples < (group_longest_ns > LONG_NS ? CAUTIOUS_BESIDE_LONG : CAUTIOUS_SAMPLES);
  if (cost->key != key) {
    uint64_t guess_ns = costs->new_kernel_ns ?: FIRST_GUESS_NS;
    return (struct estimate){.is_suspect = true,
                             .expected_ns = guess_ns,
                             .longest_ns = guess_ns,
                             .margin_ns = is_cautious ? minus(FIRST_GUESS_NS, guess_ns) / (is_scarce ? 1 : 2) : 0,
                             .worst_ns = max64(guess_ns, QUEUE_NS / 2 + 1)};
  }
  bool is_new = cost->samples < FEW_SAMPLES;
  bool is_suspect = is_new || (cost->samples < FEW_BESIDE_LONG && group_longest_ns > LONG_NS);
  uint64_t margin = margin_ns(cost, is_suspect && is_cautious);
  // The fewer launches have been timed, the fewer may be queued: the long ones may be yet to come.
  uint64_t untried_ns = 4 * QUEUE_NS * (1 + cost->untimed) / (costs->samples + 6);
  return (struct estimate){.is_known = true,
                           .is_suspect = is_suspect,
                           .is_predictable = cost->clean_samples >= CLEAN_SAMPLES &&
                                             cost->spread_ns <= max64(cost->mean_ns / 8, STEADY_NS) &&
                                             cost->longest_ns <= 3 * cost->mean_ns + 2 * LONG_NS,
                           .is_steady = cost->clean_samples >= CLEAN_SAMPLES && cost->spread_ns <= cost->mean_ns / 16,
                           .expected_ns = cost->mean_ns,
                           .longest_ns = cost->longest_ns,
                           .margin_ns = is_scarce ? margin
                                        : is_new  ? margin / 2
                                                  : 0,
                           .worst_ns = max64(max64(cost->mean_ns, cost->longest_ns / 2), untried_ns)};
}

// A kernel is timed about once for each millisecond that it may run, and more often until it is well known.
void costs_note_timed(struct costs *costs, uint64_t key) {
  struct cost *cost = cost_of(costs, key);
  if (cost->key == key)
    cost->untimed = min64(min64(MILLISECOND / (cost->longest_ns + 1), cost->samples / MEAN_SAMPLES), MOST_UNTIMED);
}

static struct cost *add_sample(struct costs *costs, uint64_t key, uint64_t work_ns) {
  struct cost *cost = cost_of(costs, key);
  if (cost->key != key) {
    *cost = (struct cost){.key = key};
    costs->new_kernel_ns = max64(costs->new_kernel_ns ? (costs->new_kernel_ns + work_ns) / 2 : work_ns, 1);
  }
  cost->samples += cost->samples < UINT16_MAX;
  costs->samples++;
  return cost;
}

static void add_to_mean(struct cost *cost, uint64_t work_ns) {
  int64_t error_ns = work_ns - cost->mean_ns, weight = min64(max64(cost->clean_samples, 1), MEAN_SAMPLES);
  cost->mean_ns += error_ns / weight;
  if (weight > 1) cost->spread_ns += ((error_ns < 0 ? -error_ns : error_ns) - (int64_t)cost->spread_ns) / weight;
}

// It starts at the least of the first few, and then steps towards each.
static void note_median(struct cost *cost, uint64_t length_ns) {
  uint64_t step_ns = cost->median_ns / MEDIAN_STEPS + 1;
  if (cost->samples <= CLEAN_SAMPLES)
    cost->median_ns = min64(length_ns, cost->median_ns ?: length_ns);
  else
    cost->median_ns = length_ns > cost->median_ns ? cost->median_ns + step_ns : minus(cost->median_ns, step_ns);
}

// A rare long run is remembered for a time, since it is found again only while every launch is timed.
static void note_length(struct cost *cost, uint64_t length_ns, uint64_t now) {
  note_median(cost, min64(length_ns, SECOND));
  if (length_ns > 2 * cost->longest_ns) cost->untimed = 0;
  if (2 * length_ns > cost->longest_ns) cost->longest_at_s = now / SECOND;
  bool is_kept = cost->longest_ns > LONG_NS && (uint16_t)(now / SECOND - cost->longest_at_s) < LONG_MEMORY_S;
  cost->longest_ns = max64(length_ns, cost->longest_ns - (is_kept ? 0 : cost->longest_ns / 512));
}

void costs_learn(struct costs *costs, uint64_t key, uint64_t work_ns, uint64_t length_ns, uint64_t now) {
  struct cost *cost = add_sample(costs, key, work_ns);
  cost->clean_samples += cost->clean_samples < MEAN_SAMPLES;
  // Spans in company may have left the mean too high, and of long kernels there are few to bring it down.
  bool is_even = cost->spread_ns < cost->mean_ns / 2;
  if (is_even && cost->length.ns > UNBROKEN_NS && length_is_passed(&cost->length, cost->mean_ns, now))
    cost->mean_ns = cost->length.ns;
  add_to_mean(cost, work_ns);
  note_length(cost, length_ns, now);
}

void costs_doubt(struct costs *costs) {
  for (struct cost *cost = costs->table; cost < costs->table + COUNT(costs->table); cost++)
    if (cost->key) cost->length = (struct known_length){0}, cost->clean_samples = min64(cost->clean_samples, 1);
}

void costs_distrust(struct costs *costs) {
  for (struct cost *cost = costs->table; cost < costs->table + COUNT(costs->table); cost++) {
    if (!cost->key || !cost->clean_samples) continue;
    if (cost->median_ns <= UNBROKEN_NS) cost->mean_ns = min64(cost->median_ns, cost->mean_ns);
    cost->spread_ns = cost->clean_samples = 0;
  }
}

// Out of turn only spans that no slice has broken can be trusted, and they are a fair sample only of a kernel that is
// always short. Beside siblings the spread tells nothing of that, since their slices are in it.
static bool is_fair_sample(const struct cost *cost, uint64_t length_ns, enum beside beside) {
  bool is_blurred = beside == BESIDE_SIBLINGS && cost->longest_ns <= LONG_NS;
  uint64_t usual_ns = cost->mean_ns + (is_blurred ? 0 : 2 * cost->spread_ns);
  return beside != BESIDE_STREAMS && usual_ns <= 2 * UNBROKEN_NS &&
         length_ns <= cost->mean_ns + min64(3 * cost->spread_ns, UNBROKEN_NS);
}

// A launch behind another of its context starts with the card, so few such spans of a short kernel are long.
void costs_check(struct costs *costs, uint64_t key, uint64_t length_ns) {
  struct cost *cost = cost_of(costs, key);
  if (cost->key != key) return;
  cost->excesses = length_ns > EXCESS * cost->mean_ns + MARK_ERROR_NS ? cost->excesses + 1 : 0;
  if (cost->excesses < MOST_EXCESSES) return;
  cost->mean_ns = length_ns / 3;
  cost->longest_ns = max64(cost->longest_ns, cost->mean_ns);
  cost->clean_samples = cost->excesses = 0;
}

// With nothing better to go by, a short span is taken as unbroken. Of a long one it is taken to have had a third,
// so that shorter slices than the other's don't cost a low job its floor.
uint64_t costs_learn_bound(struct costs *costs, uint64_t key, uint64_t length_ns, enum beside beside, uint64_t now) {
  struct cost *cost = add_sample(costs, key, length_ns);
  bool is_telling = length_ns <= max64(UNBROKEN_NS, cost->mean_ns) || length_ns > LONG_NS;
  bool is_guess = cost->samples == 1 || (!cost->clean_samples && is_telling);
  if (is_guess || length_ns > 8 * cost->longest_ns + 2 * LONG_NS) {
    cost->clean_samples = 0;
    cost->mean_ns = length_ns <= UNBROKEN_NS ? length_ns : length_ns / 3;
    note_length(cost, max64(cost->mean_ns, length_ns / 2), now);
  } else if (length_ns + 2 * cost->spread_ns < cost->mean_ns || is_fair_sample(cost, length_ns, beside)) {
    add_to_mean(cost, length_ns);
  }
  return cost->mean_ns;
}

// The shortest such span is the nearest. The mean creeps up between those, in case the kernel has grown.
uint64_t costs_learn_ceiling(struct costs *costs, uint64_t key, uint64_t length_ns, enum beside beside, uint64_t now) {
  struct cost *cost = cost_of(costs, key);
  if (cost->key != key || length_ns <= cost->mean_ns || length_ns > LONG_NS)
    return costs_learn_bound(costs, key, length_ns, beside, now);
  add_sample(costs, key, length_ns);
  if (length_ns <= UNBROKEN_NS) cost->mean_ns += (length_ns - cost->mean_ns) / CREEP_SAMPLES;
  return cost->mean_ns;
}

// A short span is unbroken, one of a slice or two may be all waiting, and a longer one is half the others'. Short spans
// are not learnt from while the kernel has long ones too, which would be left out.
uint64_t costs_guess(struct costs *costs, uint64_t key, uint64_t length_ns, uint64_t own_ns, uint64_t now) {
  struct cost *cost = cost_of(costs, key);
  bool is_known = cost->key == key;
  if (length_ns <= UNBROKEN_NS) {
    if (!is_known || cost->longest_ns <= LONG_NS) costs_learn(costs, key, length_ns, length_ns, now);
    return length_ns;
  }
  if (length_ns <= LONG_NS && own_ns < length_ns)
    return min64(is_known ? cost->mean_ns : costs->new_kernel_ns ?: length_ns, own_ns);
  if (!is_known || length_ns > 8 * cost->longest_ns + 2 * LONG_NS)
    costs_learn_bound(costs, key, length_ns, BESIDE_NOTHING, now);
  return own_ns;
}

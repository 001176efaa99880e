// KEY=VALUE arguments, and the knobs that they turn.
#include "simctl.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool usage(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("simctl: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\n", stderr);
  va_end(arguments);
  return false;
}

bool parse_number(const char *name, const char *text, uint64_t most, uint64_t *value) {
  static const char units[] = "kmgt";
  char *end;
  errno = 0;
  *value = strtoull(text, &end, 10);
  const char *unit = *end ? strchr(units, tolower((unsigned char)*end)) : NULL;
  unsigned shift = unit ? 10 * (unit - units + 1) : 0;
  if (unit) end += strcasecmp(end + 1, "ib") ? 1 : 3;
  if (!isdigit((unsigned char)*text) || *end || errno || *value > most >> shift)
    return usage("%s must be a whole number from 0 to %" PRIu64 ", not \"%s\"", name, most, text);
  *value <<= shift;
  return true;
}

const struct key *find_key(const struct key *keys, const char *argument) {
  for (; keys->name; keys++)
    if (!strncmp(argument, keys->name, strlen(keys->name)) && argument[strlen(keys->name)] == '=') return keys;
  return NULL;
}

bool parse_value(const struct key *key, const char *argument, uint64_t *value) {
  const char *text = strchr(argument, '=') + 1, *word = key->words;
  if (!word) return parse_number(key->name, text, key->most, value);
  for (*value = 0;; ++*value) {
    size_t length = strcspn(word, "|");
    if (strlen(text) == length && !strncasecmp(word, text, length)) return true;
    if (!word[length]) return usage("%s must be one of %s, not \"%s\"", key->name, key->words, text);
    word += length + 1;
  }
}

static bool unknown(const char *argument) {
  return usage("\"%s\" is not a KEY=VALUE that this command takes; see docs/simulator.md", argument);
}

bool parse_keys(const struct key *keys, char **arguments, void *into) {
  for (; *arguments; arguments++) {
    const struct key *key = find_key(keys, *arguments);
    if (!key) return unknown(*arguments);
    if (key->offset != SIZE_MAX && !parse_value(key, *arguments, (uint64_t *)((char *)into + key->offset)))
      return false;
  }
  return true;
}

#define AT(field) offsetof(struct machine_knobs, field)
static const struct key machine_knobs[] = {
    {"contextBytes", AT(context_bytes), MAX_CARD_BYTES, NULL},
    {"contextMs", AT(context_ms), UINT32_MAX, NULL},
    {"moduleBytes", AT(module_bytes), MAX_CARD_BYTES, NULL},
    {"cudaVersion", AT(cuda_version), INT32_MAX, NULL},
    {"sliceUs", AT(slice_us), UINT32_MAX, NULL},
    {"nvml", AT(nvml), 0, "ok|failing|notLoaded|hung"},
    {"nvmlPids", AT(nvml_pids), 0, "own|host|none|zero|sandbox|mps"},
    {"nvmlMemory", AT(nvml_memory), 0, "false|true"},
    {"nvmlLatencyUs", AT(nvml_latency_us), UINT32_MAX, NULL},
    {"eventWait", AT(event_wait), 0, "ok|fails|timesOut"},
    {"pageBytes", AT(page_bytes), 64 * MIB, NULL},
    {"smallBytes", AT(small_bytes), 64 * MIB, NULL},
    {"grainBytes", AT(grain_bytes), 64 * KIB, NULL},
    {"pitchBytes", AT(pitch_bytes), 64 * KIB, NULL},
    {"poolStepBytes", AT(pool_step_bytes), GIB, NULL},
    {"graphStepBytes", AT(graph_step_bytes), GIB, NULL},
    {"arrayRowBytes", AT(array_row_bytes), 64 * KIB, NULL},
    {"arrayRows", AT(array_rows), 4096, NULL},
    {"arraySizeBytes", AT(array_size_bytes), 64 * MIB, NULL},
    {"mappingSize", AT(mapping_size), 0, "false|true"},
    {"addressReuse", AT(address_reuse), 0, "false|true"},
    {"managedResident", AT(managed_resident), 0, "start|touch"},
    {"streamContextInCapture", AT(stream_context_in_capture), 0, "false|true"},
    {"streamDeviceInCapture", AT(stream_device_in_capture), 0, "false|true"},
    {"poolQueryInCapture", AT(pool_query_in_capture), 0, "false|true"},
    {"cardExtraBytes", AT(card_extra_bytes), MAX_CARD_BYTES, NULL},
    {"processExtraBytes", AT(process_extra_bytes), MAX_CARD_BYTES, NULL},
    {"sharedOwner", AT(shared_owner), 0, "importer|nobody"},
    {"descriptorLocks", AT(descriptor_locks), 0, "false|true"},
    {"nvmlManaged", AT(nvml_managed), 0, "false|true"},
    {"nvmlListUs", AT(nvml_list_us), UINT32_MAX, NULL},
    {"sandboxPid", AT(sandbox_pid), INT32_MAX, NULL},
    {"lazyLoading", AT(lazy_loading), 0, "false|true"},
    {"firstLaunchBytes", AT(first_launch_bytes), MAX_CARD_BYTES, NULL},
    {"checkpoint", AT(checkpoint), 0, "false|true"},
    {0},
};

// The sizes that others are rounded to.
static bool check_step(const struct key *key, uint64_t value) {
  static const struct {
    size_t offset;
    uint64_t least;
    bool power_of_two;
  } steps[] = {{AT(page_bytes), MIN_PAGE_BYTES, true},
               {AT(grain_bytes), 16, true},
               {AT(pitch_bytes), 1, true},
               {AT(pool_step_bytes), MIN_PAGE_BYTES, false},
               {AT(graph_step_bytes), MIN_PAGE_BYTES, false},
               {AT(array_row_bytes), 1, false},
               {AT(array_rows), 1, false},
               {AT(array_size_bytes), 1, false}};
  for (unsigned i = 0; i < LENGTH(steps); i++) {
    if (steps[i].offset != key->offset) continue;
    if (value < steps[i].least || (steps[i].power_of_two && value & (value - 1)))
      return usage("%s must be a %s from %" PRIu64 " to %" PRIu64 ", not %" PRIu64, key->name,
                   steps[i].power_of_two ? "power of two" : "whole number", steps[i].least, key->most, value);
  }
  return true;
}

#undef AT
#define AT(field) offsetof(struct card_knobs, field)
static const struct key card_knobs[] = {
    {"neighbourBytes", AT(neighbour_bytes), MAX_CARD_BYTES, NULL},
    {"reservedBytes", AT(reserved_bytes), MAX_CARD_BYTES, NULL},
    {"presence", AT(presence), 0, "ok|lost|vanished"},
    {"events", AT(events), 0, "false|true"},
    {"ecc", AT(ecc), 0, "false|true"},
    {"utilization", AT(utilization), 0, "false|true"},
    {"floodXid", AT(flood_xid), UINT32_MAX, NULL},
    {"recoveryAction", AT(recovery_action), 0, "none|reset|reboot|drainP2p|drainAndReset|unsupported"},
    {"nvmlTotalBytes", AT(nvml_total_bytes), MAX_CARD_BYTES, NULL},
    {"energyRestarts", AT(energy_restarts), 0, "false|true"},
    {0},
};

static void turn(void *knobs, const struct key *key, uint64_t value) {
  *(shared64 *)((char *)knobs + key->offset) = value;
}

bool set_knobs(struct machine *target, char **arguments) {
  uint64_t first = 0, last = target->card_count - 1, value;
  // The first pass only checks, so that a mistake changes nothing.
  for (int apply = 0; apply <= 1; apply++) {
    for (char **argument = arguments; *argument; argument++) {
      const struct key *of_machine = find_key(machine_knobs, *argument), *of_card = find_key(card_knobs, *argument);
      if (!strncmp(*argument, "card=", 5)) {
        if (!parse_number("card", *argument + 5, target->card_count - 1, &first)) return false;
        last = first;
        continue;
      }
      if (!of_machine && !of_card) return unknown(*argument);
      if (!parse_value(of_machine ? of_machine : of_card, *argument, &value)) return false;
      if (of_machine && !check_step(of_machine, value)) return false;
      if (apply && of_machine) turn(&target->knobs, of_machine, value);
      for (uint64_t card = first; apply && of_card && card <= last; card++)
        turn(&target->cards[card].knobs, of_card, value);
    }
  }
  return true;
}

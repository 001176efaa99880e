// KEY=VALUE arguments, and the knobs that they set.
#include "simctl.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool reject(const char *format, ...) {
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
    return reject("%s must be a whole number from 0 to %" PRIu64 ", not \"%s\"", name, most, text);
  *value <<= shift;
  return true;
}

const struct key *find_key(const struct key *keys, const char *argument) {
  for (; keys->name; keys++)
    if (!strncmp(argument, keys->name, strlen(keys->name)) && argument[strlen(keys->name)] == '=') return keys;
  return NULL;
}

static bool is_in_range(const struct key *key, uint64_t value) {
  if (value >= key->least && !(key->power_of_two && value & (value - 1))) return true;
  return reject("%s must be a %s from %" PRIu64 " to %" PRIu64 ", not %" PRIu64, key->name,
                key->power_of_two ? "power of two" : "whole number", key->least, key->most, value);
}

static bool parse_value(const struct key *key, const char *argument, uint64_t *value) {
  const char *text = strchr(argument, '=') + 1, *word = key->words;
  if (!word) return parse_number(key->name, text, key->most, value) && is_in_range(key, *value);
  for (*value = 0;; ++*value) {
    size_t length = strcspn(word, "|");
    if (strlen(text) == length && !strncasecmp(word, text, length)) return true;
    if (!word[length]) return reject("%s must be one of %s, not \"%s\"", key->name, key->words, text);
    word += length + 1;
  }
}

static bool unknown(const char *argument) {
  return reject("\"%s\" is not a KEY=VALUE that this command takes; see docs/simulator.md", argument);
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
    {"contextBytes", AT(context_bytes), .most = MAX_CARD_BYTES},
    {"contextMs", AT(context_ms), .most = UINT32_MAX},
    {"moduleBytes", AT(module_bytes), .most = MAX_CARD_BYTES},
    {"cudaVersion", AT(cuda_version), .most = INT32_MAX},
    {"sliceUs", AT(slice_us), .most = UINT32_MAX},
    {"nvml", AT(nvml), .words = "ok|failing|notLoaded|hung"},
    {"nvmlPids", AT(nvml_pids), .words = "own|host|none|zero|sandbox|mps"},
    {"nvmlMemory", AT(nvml_memory), .words = "false|true"},
    {"nvmlLatencyUs", AT(nvml_latency_us), .most = UINT32_MAX},
    {"eventWait", AT(event_wait), .words = "ok|fails|timesOut"},
    {"pageBytes", AT(page_bytes), .least = MIN_PAGE_BYTES, .most = 64 * MIB, .power_of_two = true},
    {"smallBytes", AT(small_bytes), .most = 64 * MIB},
    {"grainBytes", AT(grain_bytes), .least = 16, .most = 64 * KIB, .power_of_two = true},
    {"pitchBytes", AT(pitch_bytes), .least = 1, .most = 64 * KIB, .power_of_two = true},
    {"poolStepBytes", AT(pool_step_bytes), .least = MIN_PAGE_BYTES, .most = GIB},
    {"graphStepBytes", AT(graph_step_bytes), .least = MIN_PAGE_BYTES, .most = GIB},
    {"arrayRowBytes", AT(array_row_bytes), .least = 1, .most = 64 * KIB},
    {"arrayRows", AT(array_rows), .least = 1, .most = 4096},
    {"arraySizeBytes", AT(array_size_bytes), .least = 1, .most = 64 * MIB},
    {"mappingSize", AT(mapping_size), .words = "false|true"},
    {"addressReuse", AT(address_reuse), .words = "false|true"},
    {"managedResident", AT(managed_resident), .words = "start|touch"},
    {"streamContextInCapture", AT(stream_context_in_capture), .words = "false|true"},
    {"streamDeviceInCapture", AT(stream_device_in_capture), .words = "false|true"},
    {"poolQueryInCapture", AT(pool_query_in_capture), .words = "false|true"},
    {"cardExtraBytes", AT(card_extra_bytes), .most = MAX_CARD_BYTES},
    {"processExtraBytes", AT(process_extra_bytes), .most = MAX_CARD_BYTES},
    {"sharedOwner", AT(shared_owner), .words = "importer|nobody"},
    {"descriptorLocks", AT(descriptor_locks), .words = "false|true"},
    {"nvmlManaged", AT(nvml_managed), .words = "false|true"},
    {"nvmlListUs", AT(nvml_list_us), .most = UINT32_MAX},
    {"sandboxPid", AT(sandbox_pid), .most = INT32_MAX},
    {"lazyLoading", AT(lazy_loading), .words = "false|true"},
    {"firstLaunchBytes", AT(first_launch_bytes), .most = MAX_CARD_BYTES},
    {"checkpoint", AT(checkpoint), .words = "false|true"},
    {0},
};

#undef AT
#define AT(field) offsetof(struct card_knobs, field)
static const struct key card_knobs[] = {
    {"neighbourBytes", AT(neighbour_bytes), .most = MAX_CARD_BYTES},
    {"reservedBytes", AT(reserved_bytes), .most = MAX_CARD_BYTES},
    {"presence", AT(presence), .words = "ok|lost|vanished"},
    {"events", AT(events), .words = "false|true"},
    {"ecc", AT(ecc), .words = "false|true"},
    {"utilization", AT(utilization), .words = "false|true"},
    {"floodXid", AT(flood_xid), .most = UINT32_MAX},
    {"recoveryAction", AT(recovery_action), .words = "none|reset|reboot|drainP2p|drainAndReset|unsupported"},
    {"nvmlTotalBytes", AT(nvml_total_bytes), .most = MAX_CARD_BYTES},
    {"energyRestarts", AT(energy_restarts), .words = "false|true"},
    {0},
};

static void store_knob(void *knobs, const struct key *key, uint64_t value) {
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
      if (apply && of_machine) store_knob(&target->knobs, of_machine, value);
      for (uint64_t card = first; apply && of_card && card <= last; card++)
        store_knob(&target->cards[card].knobs, of_card, value);
    }
  }
  return true;
}

// simctl: makes a simulated machine, reads its truth and injects faults. See docs/simulator.md.
#include "simctl.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_uuid(const char *given, uint8_t uuid[16]) {
  unsigned digits = 0;
  const char *text = given + (strncasecmp(given, "GPU-", 4) ? 0 : 4);
  for (; *text == '-' || (isxdigit((unsigned char)*text) && digits < 32); text++) {
    if (*text == '-') continue;
    uuid[digits / 2] = uuid[digits / 2] << 4 | strtol((char[]){*text, 0}, NULL, 16);
    digits++;
  }
  return (digits == 32 && !*text) || reject("\"%s\" is not a UUID, which has 32 hexadecimal digits", given);
}

static bool fill_machine(struct machine *fresh, void *given) {
  char **arguments = given;
  for (unsigned count = 0; *arguments && !strchr(*arguments, '='); arguments++) {
    if (count == CARDS) return reject("a machine has at most %d cards", CARDS);
    struct card *card = &fresh->cards[count];
    char *uuid = *arguments, *size = strsep(&uuid, ",");
    if (!parse_number("a card's size", size, MAX_CARD_BYTES, &card->bytes)) return false;
    if (uuid && !parse_uuid(uuid, card->uuid)) return false;
    fresh->card_count = ++count;
  }
  return set_knobs(fresh, arguments);
}

static int init(char **arguments) {
  if (machine_create(fill_machine, arguments)) return 0;
  if (errno == EINVAL) return 2;
  if (errno == EEXIST) reject("%s exists. Delete it, or name another in VGPU_SIM_STATE", getenv("VGPU_SIM_STATE"));
  return 1;
}

static bool set(char **arguments) { return set_knobs(machine, arguments); }

static bool add_fault(char **arguments) {
  static const struct key keys[] = {
      {"call", SIZE_MAX, .most = 0},
      {"pid", offsetof(struct fault, pid), .most = INT32_MAX},
      {"nth", offsetof(struct fault, nth), .most = INT64_MAX},
      {"times", offsetof(struct fault, times), .most = INT64_MAX},
      {"fail", offsetof(struct fault, code), .most = INT32_MAX},
      {"action", offsetof(struct fault, action), .words = "count|kill|stop|hang"},
      {"delayMs", offsetof(struct fault, delay_ms), .most = UINT32_MAX},
      {"after", offsetof(struct fault, after), .words = "false|true"},
      {0},
  };
  struct fault fault = {.call = "cu*", .nth = 1, .times = 1};
  if (!parse_keys(keys, arguments, &fault)) return false;
  for (; *arguments; arguments++) {
    int end = 0;
    if (find_key(keys, *arguments) != keys) continue;
    if (sscanf(*arguments, "call=%63[A-Za-z0-9_*]%n", fault.call, &end) != 1 || (*arguments)[end])
      return reject("%s must name a function, or a prefix and *", *arguments);
  }
  if (fault.after && fault.code) return reject("a call that has had its effect can't fail: drop after or fail");
  unsigned index = machine->fault_count++;
  if (index >= FAULTS) return reject("there are %d faults already; run clear-faults", FAULTS);
  memcpy(&machine->faults[index], &fault, sizeof fault);
  machine->faults[index].ready = true;
  return true;
}

static bool clear_faults(char **arguments) {
  for (unsigned index = 0; index < FAULTS; index++) machine->faults[index].ready = false;
  machine->fault_count = 0;
  machine->fault_clearings++;
  return true;
}

static bool raise_event(char **arguments) {
  struct request {
    uint64_t card, type, xid, count;
  } request = {.type = 2, .count = 1};
  const struct key keys[] = {
      {"card", offsetof(struct request, card), .most = machine->card_count - 1},
      {"type", offsetof(struct request, type), .words = "singleBitEcc|doubleBitEcc|xid"},
      {"xid", offsetof(struct request, xid), .most = UINT32_MAX},
      {"count", offsetof(struct request, count), .most = 1000000},
      {0},
  };
  static const uint64_t nvml_types[] = {0x1, 0x2, 0x8};
  if (!parse_keys(keys, arguments, &request)) return false;
  if (request.type < 2) {
    machine->cards[request.card].ecc_volatile[request.type] += request.count;
    machine->cards[request.card].ecc_aggregate[request.type] += request.count;
  }
  while (request.count--) {
    uint32_t number = machine->event_count++;
    struct event *event = &machine->events[number % EVENTS];
    event->card = request.card;
    event->type = nvml_types[request.type];
    event->data = request.xid;
    event->number = number + 1;
  }
  return true;
}

static bool is_in_use(unsigned card) {
  for (unsigned index = 0; index < machine->slots_used; index++) {
    const struct slot *slot = live_slot(index);
    if (slot && slot->usage[card].contexts) return true;
  }
  return machine_byte_is_locked(LOCK_CARDS + card);
}

static bool reset(char **arguments) {
  uint64_t index = 0;
  if (!parse_keys((struct key[]){{"card", 0, .most = machine->card_count - 1}, {0}}, arguments, &index)) return false;
  struct card *card = &machine->cards[index];
  bool possible = !is_in_use(index);
  if (possible) {
    if (card->knobs.recovery_action != RECOVERY_UNSUPPORTED) card->knobs.recovery_action = 0;
    card->knobs.flood_xid = card->ecc_volatile[0] = card->ecc_volatile[1] = 0;
    if (card->knobs.energy_restarts) card->reset_ns = now_ns();
    if (card->knobs.presence == LOST) card->knobs.presence = PRESENT;
  }
  printf("{\"reset\":%s}\n", possible ? "true" : "false");
  return true;
}

static bool reset_peaks(char **arguments) {
  for (unsigned card = 0; card < machine->card_count; card++) {
    machine->cards[card].peak_bytes = memory_used(card);
    for (unsigned index = 0; index < machine->slots_used; index++) {
      struct usage *held = &machine->slots[index].usage[card];
      held->peak_bytes = usage_bytes(held);
    }
  }
  return true;
}

int main(int count, char **arguments) {
  static const struct {
    const char *name;
    bool (*run)(char **arguments);
  } commands[] = {{"truth", print_truth}, {"set", set},     {"fault", add_fault},        {"clear-faults", clear_faults},
                  {"event", raise_event}, {"reset", reset}, {"reset-peaks", reset_peaks}};
  if (count > 1 && !strcmp(arguments[1], "init")) return init(arguments + 2);
  for (unsigned i = 0; count > 1 && i < LENGTH(commands); i++) {
    if (strcmp(arguments[1], commands[i].name)) continue;
    if (!machine_open()) return 1;
    if (!commands[i].run(arguments + 2)) return 2;
    if (commands[i].run != print_truth) machine_changed();
    return 0;
  }
  reject("give a command: init, truth, set, fault, clear-faults, event, reset or reset-peaks; see docs/simulator.md");
  return 2;
}

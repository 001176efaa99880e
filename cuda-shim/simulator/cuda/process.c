// This process's place on the machine: starting, the cards that it sees, and what it holds.
#include "../workload.h"
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

_Atomic bool initialized;
__thread struct planned_failure planned_failure;
process_id self;
struct machine_knobs layout;

static bool forked; // from a process that had initialised CUDA
static unsigned visible[CARDS], visible_count;
static uint64_t held_bytes[CARDS], exported_bytes[CARDS];

static void before_fork(void) { lock(); }
static void in_parent(void) { unlock(NULL); }
static void in_child(void) {
  forked |= initialized || is_checkpoint_locked();
  initialized = false;
  self = 0;
  memset(held_bytes, 0, sizeof held_bytes);
  memset(exported_bytes, 0, sizeof exported_bytes);
  unlock(NULL);
}
__attribute__((constructor)) static void guard_forks(void) { pthread_atfork(before_fork, in_parent, in_child); }

static CUresult open_machine(void) {
  LOCK();
  return machine_open() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

static CUresult join(void) {
  if (!self) self = machine_join();
  return self ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

// The card that one entry of CUDA_VISIBLE_DEVICES names, or -1.
static int find_card(const char *entry, size_t length, const unsigned *present, unsigned count) {
  char *end;
  unsigned long index = strtoul(entry, &end, 10);
  if (end != entry) return index < count ? (int)present[index] : -1;
  int found = -1, matches = 0;
  for (unsigned i = 0; i < count && length > strlen("GPU-"); i++) {
    char uuid[UUID_TEXT];
    uuid_text(machine->cards[present[i]].uuid, uuid);
    if (strncasecmp(entry, uuid, length)) continue;
    found = present[i];
    matches++;
  }
  return matches == 1 ? found : -1;
}

static CUresult find_visible(void) {
  unsigned present[CARDS] = {0}, count = 0;
  for (unsigned card = 0; card < machine->card_count; card++)
    if (machine->cards[card].knobs.presence != VANISHED) present[count++] = card;
  const char *list = getenv("CUDA_VISIBLE_DEVICES");
  visible_count = list ? 0 : count;
  memcpy(visible, present, count * sizeof *present);
  while (list && *list) {
    size_t length = strcspn(list, ",");
    int card = find_card(list, length, present, count);
    if (card < 0) break;
    if (device_of(card) >= 0) return CUDA_ERROR_INVALID_DEVICE;
    visible[visible_count++] = card;
    list += length + (list[length] == ',');
  }
  return visible_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUDA(2000, cuInit, unsigned flags) {
  TRY(open_machine());
  INJECT_FAULTS();
  REQUIRE(!flags);
  LOCK();
  if (forked) return CUDA_ERROR_NOT_INITIALIZED;
  if (initialized || is_checkpoint_locked()) return CUDA_SUCCESS;
  TRY(find_visible());
  TRY(join());
  layout = machine->knobs;
  layout.small_bytes = min64(layout.small_bytes, layout.page_bytes);
  initialized = true;
  return CUDA_SUCCESS;
}

__attribute__((weak)) int driver_version(void) {
  if (!initialized && getenv("VGPU_SIM_STATE")) open_machine();
  return machine ? machine->knobs.cuda_version : 13020;
}

CUDA(2020, cuDriverGetVersion, int *version) { return ANSWER(version, driver_version()); }
FORWARD(2000, cuDeviceGetCount, ANSWER(count, visible_count), int *count)

CUresult card_of(CUdevice device, unsigned *card) {
  if ((unsigned)device >= visible_count) return CUDA_ERROR_INVALID_DEVICE;
  *card = visible[device];
  return CUDA_SUCCESS;
}

CUresult card_at(const CUmemLocation *location, unsigned *card) {
  REQUIRE(location);
  if (location->type == CU_MEM_LOCATION_TYPE_DEVICE) return card_of(location->id, card);
  REQUIRE(location->type == CU_MEM_LOCATION_TYPE_HOST || location->type == CU_MEM_LOCATION_TYPE_HOST_NUMA);
  *card = HOST;
  return CUDA_SUCCESS;
}

CUdevice device_of(unsigned card) {
  for (unsigned device = 0; device < visible_count; device++)
    if (visible[device] == card) return device;
  return -1;
}

uint64_t thread_id(void) {
  static shared64 count;
  static __thread uint64_t id;
  return id ? id : (id = ++count);
}

struct usage *usage_on(unsigned card) {
  return &machine->slots[slot_of(self)].usage[card];
}

static bool update_account(unsigned card, int64_t change_bytes) {
  return memory_set_process(card, self, held_bytes[card] + change_bytes - exported_bytes[card]);
}

static void count_held(unsigned card, enum kind kind, int64_t change_bytes) {
  struct usage *usage = usage_on(card);
  held_bytes[card] += change_bytes;
  POKE(usage->kinds[kind], PEEK(usage->kinds[kind]) + change_bytes);
  if (held_bytes[card] > PEEK(usage->peak_bytes)) POKE(usage->peak_bytes, held_bytes[card]);
}

CUresult card_allocate(unsigned card, enum kind kind, uint64_t bytes) {
  if (bytes > MAX_CARD_BYTES) return CUDA_ERROR_OUT_OF_MEMORY;
  if (card == HOST || kind == UNCHARGED) return CUDA_SUCCESS;
  if (!update_account(card, bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
  count_held(card, kind, bytes);
  return CUDA_SUCCESS;
}

void card_free(unsigned card, enum kind kind, uint64_t bytes) {
  if (card == HOST || kind == UNCHARGED || !bytes) return;
  count_held(card, kind, -bytes);
  update_account(card, 0);
}

void count_exported(unsigned card, int64_t change_bytes) {
  if (card == HOST) return;
  exported_bytes[card] += change_bytes;
  if (change_bytes > 0) update_account(card, 0);
}

static struct {
  uint64_t kinds[KINDS];
  unsigned contexts;
} on_host[CARDS];

// Exported memory has an account of its own, and stays.
void move_to_host(void) {
  for (unsigned card = 0; card < machine->card_count; card++) {
    struct usage *usage = usage_on(card);
    for (unsigned kind = 0; kind < KINDS; kind++) {
      uint64_t bytes = usage->kinds[kind] - (kind == VIRTUAL ? exported_bytes[card] : 0);
      on_host[card].kinds[kind] += bytes;
      card_free(card, kind, bytes);
    }
    on_host[card].contexts += atomic_exchange(&usage->contexts, 0);
  }
}

CUresult move_from_host(void) {
  for (unsigned card = 0; card < machine->card_count; card++) {
    for (unsigned kind = 0; kind < KINDS; kind++) {
      if (card_allocate(card, kind, on_host[card].kinds[kind])) {
        move_to_host();
        return CUDA_ERROR_OUT_OF_MEMORY;
      }
      on_host[card].kinds[kind] = 0;
    }
    usage_on(card)->contexts = on_host[card].contexts;
    on_host[card].contexts = 0;
  }
  return CUDA_SUCCESS;
}

static bool is_card(int card) { return !open_machine() && (unsigned)card < machine->card_count; }

EXPORT int vgpuSimHiddenMemory(int card, int64_t change_bytes, int graphics) {
  if (!is_card(card)) return CUDA_ERROR_INVALID_DEVICE;
  LOCK();
  TRY(join());
  struct usage *usage = usage_on(card);
  if (change_bytes >= 0) {
    TRY(card_allocate(card, HIDDEN, change_bytes));
    usage->hidden_listings |= graphics ? 2 : 1;
    return CUDA_SUCCESS;
  }
  REQUIRE(-(uint64_t)change_bytes <= usage->kinds[HIDDEN]);
  card_free(card, HIDDEN, -change_bytes);
  if (!usage->kinds[HIDDEN]) usage->hidden_listings = 0;
  return CUDA_SUCCESS;
}

EXPORT uint64_t vgpuSimProcessBytes(int card) {
  if (!is_card(card)) return 0;
  LOCK();
  return held_bytes[card];
}

EXPORT uint64_t vgpuSimCardBytes(int card) { return is_card(card) ? memory_used(card) : 0; }

EXPORT uint64_t vgpuSimBusyNs(int card) {
  if (!is_card(card) || !initialized) return 0;
  struct schedule view;
  schedule_view(card, &view);
  return schedule_served(&view, card, self);
}

EXPORT int vgpuSimFailCall(unsigned nth, int code) {
  bool pending = planned_failure.calls_left;
  planned_failure = (struct planned_failure){nth, code};
  return pending;
}

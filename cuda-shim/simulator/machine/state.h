// The file that a simulated machine's processes share. Nothing in it is a lock, so a stopped process blocks no one.
#pragma once

#include "knobs.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB (UINT64_C(1) << 10)
#define MIB (UINT64_C(1) << 20)
#define GIB (UINT64_C(1) << 30)
#define MS UINT64_C(1000000)
#define LENGTH(array) (sizeof(array) / sizeof *(array))
#define PEEK(word) atomic_load_explicit(&(word), memory_order_relaxed)
#define POKE(word, value) atomic_store_explicit(&(word), value, memory_order_relaxed)

#define CARD_NAME "Simulated GPU"
#define MAX_CARD_BYTES (64 * 1024 * GIB)
#define MIN_PAGE_BYTES (64 * KIB)
#define PCI_BUS(card) (0x10u + (unsigned)(card))

enum {
  CARDS = 16,
  SLOTS = 1152,
  EXPORTS = 4096,
  FAULTS = 64,
  EVENTS = 4096,
  COUNTERS = 256,
  RUNNERS = 64,
  TURNS = 65536,
  UUID_TEXT = 41,
};

// Locks on the file, held through open file descriptions: one for each card, then one for each export.
enum { LOCK_CARDS = 0, LOCK_EXPORTS = CARDS };

enum kind { CONTEXT, MODULE, HIDDEN, LINEAR, MANAGED, POOL, VIRTUAL, ARRAY, GRAPH, KINDS };

enum { NVML_OK, NVML_FAILING, NVML_NOT_LOADED, NVML_HUNG };
enum { PIDS_OWN, PIDS_HOST, PIDS_NONE, PIDS_ZERO, PIDS_SANDBOX, PIDS_MPS };
enum { RESIDENT_AT_START, RESIDENT_AT_TOUCH };
enum { OWNER_IMPORTER, OWNER_NOBODY };
enum { WAIT_OK, WAIT_FAILS, WAIT_TIMES_OUT };
enum { PRESENT, LOST, VANISHED };
enum { RECOVERY_UNSUPPORTED = 5 };

typedef _Atomic uint64_t shared64;
typedef _Atomic uint32_t shared32;

#define KNOB_FIELD(name, field, ...) shared64 field;
struct machine_knobs {
  MACHINE_KNOBS(KNOB_FIELD)
};

struct card_knobs {
  CARD_KNOBS(KNOB_FIELD)
};

// Names one process, and is not reused with its slot: the slot, and how often the slot had been used. Never zero.
typedef uint32_t process_id;

// From `start_ns` until the next turn, the card ran `who` (or nobody), who had been served for `served_ns` by then.
struct turn {
  shared64 start_ns, served_ns;
  shared32 who;
};

// Who waits for a card, as of `now_ns`. The first runner has it.
struct schedule {
  uint64_t now_ns, slice_end_ns, busy_ns, turns, count;
  uint64_t turn_start_ns, turn_served_ns; // of the present turn
  struct runner {
    uint64_t served_ns, demand_ns, who;
  } runners[RUNNERS];
};

struct card {
  _Alignas(64) union {
    unsigned __int128 both;
    shared64 half[2];
  } head; // see memory.c
  shared64 peak_bytes;
  _Alignas(64) uint64_t bytes;
  uint8_t uuid[16];
  struct card_knobs knobs;
  shared64 contexts_made, managed_overasks, ecc_volatile[2], ecc_aggregate[2], reset_ns;
  _Alignas(64) shared64 schedule; // see schedule.c
  _Alignas(64) shared64 accounts[SLOTS + EXPORTS];
  struct turn turns[TURNS];
};

// One process on one card. Only that process writes it.
struct usage {
  _Alignas(64) shared64 kinds[KINDS];
  shared64 peak_bytes, demand_ns;
  shared32 contexts, hidden_listings; // a bit for each of NVML's lists: compute, graphics
};

struct slot {
  shared32 who, pid, host_pid;
  shared64 pid_namespace, start_ticks;
  shared64 release_ns; // when its memory comes back, once it has been found dead; else zero
  struct usage usage[CARDS];
  shared64 imports[EXPORTS / 64]; // a bit for each export that it has imported
};

// cuMemCreate memory that was exported. It lives while its maker holds it or anyone locks its byte.
struct export {
  shared64 serial; // odd while in use
  shared64 bytes;
  shared32 maker, card;  // a card of CARDS is the host
  shared32 listed_under; // the importer that NVML shows it under, once its maker has released it
};

enum action { ACTION_COUNT, ACTION_KILL, ACTION_STOP, ACTION_HANG };

struct fault {
  shared32 ready;
  char call[64];
  uint64_t pid, nth, times, code, action, delay_ms, after;
  shared64 seen, applied;
};

struct event {
  shared32 number; // one more than its place in the order, once it is written
  shared32 card;
  shared64 type, data;
};

struct machine {
  uint64_t magic;
  uint32_t card_count;
  shared32 fault_count;
  shared64 slots_used, exports_used;
  struct machine_knobs knobs;
  _Alignas(64) shared32 changes; // a futex, raised by every command of simctl
  shared32 joins, event_count, fault_clearings;
  _Alignas(64) shared64 marks[SLOTS]; // a use count above a robust futex, which the kernel marks when its owner dies
  shared64 counters[COUNTERS];
  struct fault faults[FAULTS];
  struct event events[EVENTS];
  struct export exports[EXPORTS];
  struct card cards[CARDS];
  struct slot slots[SLOTS];
  shared64 schedules[CARDS][SLOTS * 2][sizeof(struct schedule) / 8];
};

extern struct machine *machine;

static inline uint64_t min64(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max64(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t round_up(uint64_t value, uint64_t step) { return (value + step - 1) / step * step; }
static inline uint64_t align_up(uint64_t value, uint64_t power_of_two) {
  return (value + power_of_two - 1) & -power_of_two;
}

// state.c
void machine_choose(const char *state_path); // in place of VGPU_SIM_STATE
bool machine_open(void);                     // says why on stderr if it fails
bool machine_create(bool (*fill)(struct machine *fresh, void *argument), void *argument);
// A new descriptor that holds a shared lock, or -1. Unless it is `readable`, it takes no read locks.
int machine_lock_byte(uint64_t byte, bool readable);
void *machine_hold_byte(uint64_t byte, bool inherited);
void machine_drop_byte(void *hold);
bool machine_byte_is_locked(uint64_t byte);
void machine_changed(void);
void machine_await_change(uint32_t seen, uint64_t timeout_ns);
void uuid_text(const uint8_t uuid[16], char text[UUID_TEXT]);
uint64_t pid_namespace(void);
uint64_t start_ticks(const char *name); // when the process with this name in /proc started; zero if unknown
uint64_t now_ns(void);
void sleep_ns(uint64_t duration_ns);

// liveness.c
process_id machine_join(void);            // zero if the machine is full
bool start_thread(void *(*body)(void *)); // detached, with signals blocked
bool is_alive(process_id who);
static inline unsigned slot_of(process_id who) { return who % 2048; }
const struct slot *live_slot(unsigned index); // or NULL
uint64_t usage_bytes(const struct usage *usage);

// memory.c
void memory_sweep(void); // gives back what dead processes and closed exports held
bool memory_set_process(unsigned card, process_id who, uint64_t bytes);
uint64_t memory_used(unsigned card);
uint64_t memory_free(unsigned card);
uint64_t memory_listed(const struct slot *slot, unsigned card);      // NVML's figure for a process
int export_open(unsigned index);                                     // returns as machine_lock_byte does
int export_create(unsigned card, process_id maker, unsigned *index); // so does this
void export_charge(unsigned index, uint64_t bytes);

// schedule.c. A process's work is measured on its own clock, which runs only while it has the card.
struct progress {
  uint64_t now_ns, served_ns, turns;
};
struct progress schedule_poll(unsigned card, process_id who);
uint64_t schedule_submit(unsigned card, process_id who, uint64_t after_ns, uint64_t duration_ns); // returns its end
uint64_t schedule_time_of(unsigned card, process_id who, uint64_t served_ns, uint64_t first_turn, uint64_t turns);
void schedule_view(unsigned card, struct schedule *view);
uint64_t schedule_served(const struct schedule *view, unsigned card, process_id who);
uint64_t schedule_busy(unsigned card, uint64_t window_ns, uint64_t by_slot_ns[SLOTS]);

// faults.c. Returns the code to fail with, and the fault to finish the call with, if any.
int faults_before(const char *call, struct fault **after);
void fault_apply(struct fault *fault);

static inline void fault_finish(struct fault **fault) {
  if (*fault) fault_apply(*fault);
}

// Opens an exported function.
#define INJECT_FAULTS()                                                                                                \
  __attribute__((cleanup(fault_finish))) struct fault *late_fault = NULL;                                              \
  if (__builtin_expect(PEEK(machine->fault_count), 0)) {                                                               \
    int injected = faults_before(__func__, &late_fault);                                                               \
    if (injected) return injected;                                                                                     \
  }

#define EXPORT __attribute__((visibility("default")))

// Returns from the function if `call` fails.
#define TRY(call)                                                                                                      \
  do {                                                                                                                 \
    unsigned failure = (call);                                                                                         \
    if (failure) return failure;                                                                                       \
  } while (0)

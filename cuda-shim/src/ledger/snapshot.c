#include "ledger/snapshot.h"
#include "base/clock.h"
#include "ledger/admission.h"
#include "ledger/liveness.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

const char *const kind_names[KINDS] = {"linear", "managed", "pool", "virtual", "array", "graph", "vulkan", "overhead"};

// The count of slots in use, the heads and the slots can't be read at one instant, so figures may be a call apart.
static void add_process(struct snapshot *snapshot, const struct ledger_header *header, const struct ledger_slot *slot,
                        unsigned index, uint32_t *busy) {
  struct snapshot_process *process = &snapshot->processes[snapshot->process_count++];
  process->pid = slot->pid;
  process->nvml_pid = slot->nvml_pid;
  process->joined_ms = slot->joined_ms;
  process->devices = 0;
  process->estimated = slot->estimated;
  memcpy(process->command, slot->command, sizeof process->command);
  process->command[sizeof process->command - 1] = '\0';
  if (slot->epoch && slot->epoch == ledger_epoch(header->environment)) *busy |= 1u << ANY_DEVICE;
  for (unsigned d = 0; d < snapshot->device_count; d++) {
    const struct ledger_account *account = &slot->accounts[d];
    struct pair head = header->devices[d].head;
    struct snapshot_usage *own = &process->usage[d], *all = &snapshot->devices[d].usage;
    if (account->epoch) process->devices |= 1u << d;
    if (account->epoch && account->epoch == ledger_epoch(header->devices[d].environment)) *busy |= 1u << d;
    all->used_bytes += own->used_bytes =
        (head_slot(head) == index ? head_charge(head) : (units)slot->charges[d]) * UNIT_BYTES;
    for (unsigned kind = 0; kind < KINDS; kind++)
      all->kind_bytes[kind] += own->kind_bytes[kind] = account->kinds[kind] * UNIT_BYTES;
  }
}

static bool read_processes(int fd, const struct ledger_header *header, struct snapshot *snapshot, uint32_t *busy) {
  struct ledger_slot slots[16];
  for (unsigned first = 0, used = ledger_slots_used(header); first < used; first += COUNT(slots)) {
    unsigned count = min64(used - first, COUNT(slots));
    ssize_t bytes = count * sizeof *slots;
    if (pread(fd, slots, bytes, offsetof(struct ledger_file, slots) + first * sizeof *slots) != bytes) return false;
    for (unsigned i = 0; i < count; i++)
      if (slot_is_live(fd, &slots[i])) add_process(snapshot, header, &slots[i], first + i, busy);
  }
  return true;
}

static void copy_refusals(struct snapshot_device *to, const struct ledger_device *from) {
  for (unsigned i = 0; i < LEDGER_REFUSALS; i++) {
    const struct ledger_refusal *refusal = &from->refusals[(from->counters[COUNT_REFUSALS] - i) % LEDGER_REFUSALS];
    if (refusal->time_ms && refusal->kind < KINDS) to->refusals[to->refusal_count++] = *refusal;
  }
}

static void describe(struct snapshot_device *to, const struct ledger_header *header, struct ledger_device *from,
                     bool is_busy) {
  if (!is_busy && !(header->flags & LEDGER_OF_POD)) from->environment.low = 0;
  memcpy(&to->uuid, &from->uuid, sizeof to->uuid);
  to->card_bytes = min64(from->card_bytes, MEMORY_MAX_BYTES);
  to->is_busy = is_busy;
  to->replaced = from->replaced;
  to->sources = ledger_sources(header, from);
  to->peak_bytes = from->peak * UNIT_BYTES;
  memcpy(to->counters, from->counters, sizeof to->counters);
  copy_refusals(to, from);
  to->share_known = date_ms() - from->budget.share_ms + 1000 < 3000; // it may be a moment ahead of our clock
  to->share = min64(from->budget.share, SCALE_ONE) / (double)SCALE_ONE;
  to->held_ns = from->budget.held_ns;
}

static void clear(struct snapshot *snapshot) {
  snapshot->device_count = snapshot->process_count = 0;
  snapshot->priorities = (struct priorities){0};
  memset(&snapshot->unused, 0, sizeof snapshot->unused);
}

bool snapshot_read_open(int fd, struct snapshot *snapshot) {
  struct ledger_header header;
  uint32_t busy = 0;
  clear(snapshot);
  if (pread(fd, &header, sizeof header, 0) != sizeof header || header.magic != LEDGER_MAGIC) return false;
  while (snapshot->device_count < LEDGER_DEVICES && ledger_device_in_use(&header.devices[snapshot->device_count]))
    memset(&snapshot->devices[snapshot->device_count++], 0, sizeof *snapshot->devices);
  if (!read_processes(fd, &header, snapshot, &busy)) return clear(snapshot), false;

  if (!(busy >> ANY_DEVICE) && !(header.flags & LEDGER_OF_POD)) header.environment.low = 0;
  for (unsigned d = 0; d < snapshot->device_count; d++)
    describe(&snapshot->devices[d], &header, &header.devices[d], busy >> d & 1);
  snapshot->unused.sources =
      (struct sources){.general_live = header.live, .general_environment = header.environment.low};
  snapshot->identity = header.identity;
  snapshot->is_of_pod = header.flags & LEDGER_OF_POD;
  snapshot->unused.replaced = header.devices[LEDGER_DEVICES - 1].replaced;
  return true;
}

bool snapshot_read(const char *path, struct snapshot *snapshot, struct problem *problem) {
  clear(snapshot);
  int fd = ledger_open_checked(path, O_RDONLY, problem);
  if (fd < 0) return false;
  bool whole = snapshot_read_open(fd, snapshot);
  close(fd);
  if (whole) priorities_read(path, snapshot->identity, &snapshot->priorities);
  if (whole && !snapshot->process_count && !snapshot->is_of_pod)
    snapshot->priorities.from[SOURCE_ENVIRONMENT] = PRIORITY_UNSET;
  errno = EINVAL;
  return whole || fail(problem, "the ledger %s was cut short; remove it, and a new one will be made", path);
}

struct snapshot_device *snapshot_find_or_add(struct snapshot *snapshot, const struct uuid *uuid) {
  struct snapshot_device *device = snapshot->devices;
  for (; device < snapshot->devices + snapshot->device_count; device++)
    if (uuid_equal(&device->uuid, uuid)) return device;
  if (snapshot->device_count == LEDGER_DEVICES) return NULL;
  snapshot->device_count++;
  *device = snapshot->unused;
  device->uuid = *uuid;
  return device;
}

card_limits snapshot_foresee(const struct snapshot *snapshot, struct snapshot_device *device, const struct level *level,
                             int index, card_limits own) {
  struct sources *sources = &device->sources;
  // Seen from outside its container, a group's vgpu.conf is known only through its ledger.
  if (*level->group.installed_conf) sources->installed = level_installed_on(level, index, &device->uuid);
  if (!device->is_busy && !limits_empty(&level->saved))
    sources->live = limits_for_card(&level->saved, index, &device->uuid), sources->general_live = 0;
  if (level->group.kind == GROUP_USER) sources->live = sources->general_live = 0;
  card_limits general = snapshot->process_count ? sources->general_environment : 0;
  card_limits offered = limits_offered(own, level->brought.general, general);
  sources->environment =
      device->is_busy ? limits_merge(sources->environment, offered) : limits_merge(offered, sources->environment);
  return limits_left_over(own, *sources, device->replaced);
}

enum priority_setting snapshot_foresee_priority(struct snapshot *snapshot, const struct level *level,
                                                enum priority_setting own) {
  bool is_idle = !snapshot->process_count;
  if (is_idle && !limits_empty(&level->saved)) snapshot->priorities.from[SOURCE_SET_LIMIT] = level->saved.priority;
  priorities_take_installed(&snapshot->priorities, level);
  return priorities_take_brought(&snapshot->priorities, level, is_idle && own, own);
}

// A group's state, in the shape of GroupStatus in lib/quota/groups/types.ts.
#include "addon/values.h"
#include "ledger/control.h"
#include "ledger/snapshot.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void json_limits(FILE *json, card_limits t, uint64_t card_bytes) {
  compute_limit compute = limits_compute(t);
  fputs("\"memoryLimitBytes\":", json);
  json_memory_bytes(json, limits_memory(t), card_bytes);
  fputs(",\"memoryLimit\":", json);
  json_memory(json, limits_memory(t));
  fputs(",\"computeLimitPercent\":", json);
  json_positive(json, compute_percent(compute) < COMPUTE_NONE ? compute_percent(compute) : 0);
  fprintf(json, ",\"computeStrict\":%s", json_bool(compute & COMPUTE_STRICT));
}

static unsigned share(compute_limit limit) { return compute_percent(limit) ? compute_percent(limit) : COMPUTE_NONE; }

// Those of a process's own limits that hold it below its group's; null if none does.
static void json_cap(FILE *json, card_limits own, const struct snapshot_device *device) {
  memory_limit memory = limits_memory(own);
  compute_limit compute = limits_compute(own);
  if (memory == limits_memory(device->replaced) ||
      memory_bytes(memory, device->card_bytes) >= memory_bytes(limits_memory(device->limits), device->card_bytes))
    memory = 0;
  if (compute == limits_compute(device->replaced) || share(compute) >= share(limits_compute(device->limits)))
    compute = 0;
  fputs(memory || compute ? "{" : "null", json);
  if (memory || compute) json_limits(json, limits_of(memory, compute), device->card_bytes), fputc('}', json);
}

static void json_usage(FILE *json, const struct uuid *uuid, const struct snapshot_usage *usage) {
  fputs("\"uuid\":", json);
  json_uuid(json, uuid);
  fprintf(json, ",\"usedBytes\":%" PRIu64 ",\"kindBytes\":", usage->used_bytes);
  for (unsigned kind = 0; kind < KINDS; kind++)
    fprintf(json, "%c\"%s\":%" PRIu64, kind ? ',' : '{', kind_names[kind], usage->kind_bytes[kind]);
  fputs("},", json);
}

static void json_card(FILE *json, const struct snapshot_device *device, card_limits brought) {
  static const char *const sources[] = {[SOURCE_NONE] = "null",
                                        [SOURCE_SET_LIMIT] = "\"set-limit\"",
                                        [SOURCE_INSTALLED] = "\"vgpu.conf\"",
                                        [SOURCE_ENVIRONMENT] = "\"environment\""};
  const uint64_t *counters = device->counters;
  json_usage(json, &device->uuid, &device->usage);
  json_limits(json, device->limits, device->card_bytes);
  fputs(",\"environmentCap\":", json);
  json_cap(json, brought, device);
  fputs(",\"computeUsedPercent\":", json);
  if (device->share_known)
    fprintf(json, "%.0fe-1", device->share * 1000); // no decimal point, which a locale may make a comma
  else
    fputs("null", json);
  fprintf(json, ",\"computeHeldMs\":%" PRIu64, device->held_ns / 1000000);
  fputs(",\"cardBytes\":", json);
  json_positive(json, device->card_bytes);
  fprintf(json,
          ",\"memorySource\":%s,\"computeSource\":%s,\"peakBytes\":%" PRIu64 ",\"refusals\":%" PRIu64
          ",\"driverOutOfMemory\":%" PRIu64 ",\"badFrees\":%" PRIu64 ",\"users\":%" PRIu64 ",\"lastRefusals\":[",
          sources[device->memory_source], sources[device->compute_source], device->peak_bytes, counters[COUNT_REFUSALS],
          counters[COUNT_DRIVER_OOMS], counters[COUNT_BAD_FREES], counters[COUNT_USERS]);
  for (unsigned i = 0; i < device->refusal_count; i++) {
    const struct ledger_refusal *refusal = &device->refusals[i];
    fprintf(json,
            "%s{\"timeMs\":%" PRIu64 ",\"pid\":%u,\"kind\":\"%s\",\"requestedBytes\":%" PRIu64 ",\"usedBytes\":%" PRIu64
            "}",
            i ? "," : "", refusal->time_ms, refusal->pid, kind_names[refusal->kind], refusal->bytes,
            refusal->used_bytes);
  }
  fputc(']', json);
}

static void json_process(FILE *json, const struct snapshot_process *process, const struct snapshot *snapshot) {
  const struct snapshot_device *first = NULL;
  fprintf(json, "\"pid\":%u,\"joinedMs\":%" PRIu64 ",\"command\":", process->pid, process->joined_ms);
  json_text(json, process->command);
  fputs(",\"cards\":[", json);
  for (unsigned d = 0; d < snapshot->device_count; d++) {
    if (!(process->devices >> d & 1)) continue;
    fputs(first ? ",{" : "{", json);
    json_usage(json, &snapshot->devices[d].uuid, &process->usage[d]);
    fprintf(json, "\"overheadEstimated\":%s}", json_bool(process->estimated >> d & 1));
    if (!first) first = &snapshot->devices[d];
  }
  fputs("],\"cap\":", json);
  if (first)
    json_cap(json, process->own, first);
  else
    fputs("null", json);
}

// What the ledger's next card will find in its entry: see bridge_pin_limits.
static card_limits replaced_in_advance(const char *path) {
  struct problem ignored;
  card_limits replaced = 0;
  int fd = ledger_open_checked(path, O_RDONLY, &ignored);
  if (fd < 0) return 0;
  off_t offset = offsetof(struct ledger_header, devices[LEDGER_DEVICES - 1].replaced);
  bool whole = pread(fd, &replaced, sizeof replaced, offset) == sizeof replaced;
  close(fd);
  return whole ? replaced : 0;
}

// The card's entry, added if the ledger has none; NULL if there is no room.
static struct snapshot_device *entry_for(struct snapshot *snapshot, const struct uuid *uuid, card_limits replaced) {
  struct snapshot_device *device = snapshot->devices;
  for (; device < snapshot->devices + snapshot->device_count; device++)
    if (uuid_equal(&device->uuid, uuid)) return device;
  if (snapshot->device_count == LEDGER_DEVICES) return NULL;
  snapshot->device_count++;
  *device = (struct snapshot_device){.uuid = *uuid, .replaced = replaced};
  return device;
}

static uint32_t busy_cards(const struct snapshot *snapshot) {
  uint32_t busy = 0;
  for (unsigned i = 0; i < snapshot->process_count; i++) busy |= snapshot->processes[i].devices;
  return busy;
}

// Sources come in falling order of precedence, so each fills only what is still unset.
static void offer(struct snapshot_device *device, card_limits offered, enum source source) {
  if (!limits_memory(device->limits) && limits_memory(offered)) device->memory_source = source;
  if (!limits_compute(device->limits) && limits_compute(offered)) device->compute_source = source;
  device->limits = limits_merge(device->limits, offered);
}

// A ledger knows only the cards that its processes have seen, and only what the files said then. This gives each
// of the machine's cards (an index, a UUID and a size) that is idle the limits that the next process will find there.
static bool look_ahead(struct snapshot *snapshot, const struct group *group, strings cards, strings environment,
                       bool environment_holds, card_limits brought[LEDGER_DEVICES], struct problem *problem) {
  struct limits live, installed, own;
  if (!ledger_get_limits(group, &live, problem) || !limits_from_file(group->installed_conf, &installed, problem) ||
      !limits_from_environment(environment, &own, problem))
    return false;
  uint32_t busy = busy_cards(snapshot);
  card_limits replaced = limits_empty(&own) ? 0 : replaced_in_advance(group->ledger);
  for (struct uuid uuid; *cards; cards += 3) {
    struct snapshot_device *device = uuid_parse(cards[1], &uuid) ? entry_for(snapshot, &uuid, replaced) : NULL;
    if (!device) continue;
    int index = atoi(cards[0]), d = device - snapshot->devices;
    if (!device->card_bytes) device->card_bytes = strtoull(cards[2], NULL, 10);
    brought[d] = limits_merge(limits_for_card(&own, index, &uuid), brought[d]);
    if (busy >> d & 1) continue;
    // Seen from outside its container, a group's vgpu.conf is known only through its ledger.
    card_limits remembered = limits_of(device->memory_source == SOURCE_INSTALLED ? limits_memory(device->limits) : 0,
                                       device->compute_source == SOURCE_INSTALLED ? limits_compute(device->limits) : 0);
    device->limits = device->memory_source = device->compute_source = 0;
    offer(device, limits_for_card(&live, index, &uuid), SOURCE_SET_LIMIT);
    offer(device, *group->installed_conf ? limits_for_card(&installed, index, &uuid) : remembered, SOURCE_INSTALLED);
    if (environment_holds || snapshot->of_pod) offer(device, brought[d], SOURCE_ENVIRONMENT);
  }
  return true;
}

static bool read_group(struct snapshot *snapshot, const strings *arguments, FILE *json, struct problem *problem) {
  struct group group;
  if (!group_from(arguments[0], &group, problem)) return false;
  if (!snapshot_read(group.ledger, snapshot, problem)) {
    if (errno != ENOENT) return false;
    snapshot->of_pod = false;
    snapshot->device_count = snapshot->process_count = 0;
  }
  card_limits brought[LEDGER_DEVICES] = {0};
  for (unsigned d = 0; snapshot->of_pod && d < snapshot->device_count; d++)
    brought[d] = snapshot->devices[d].environment;
  if (*arguments[1] &&
      !look_ahead(snapshot, &group, arguments[1], arguments[2], !strcmp(*arguments[3], "true"), brought, problem))
    return false;

  fputs("{\"cards\":[", json);
  for (unsigned d = 0; d < snapshot->device_count; d++)
    fputs(d ? ",{" : "{", json), json_card(json, &snapshot->devices[d], brought[d]), fputc('}', json);
  fputs("],\"processes\":[", json);
  for (unsigned i = 0; i < snapshot->process_count; i++)
    fputs(i ? ",{" : "{", json), json_process(json, &snapshot->processes[i], snapshot), fputc('}', json);
  fputs("]}", json);
  return true;
}

bool bridge_read_group(const strings *arguments, FILE *json, struct problem *problem) {
  struct snapshot *snapshot = malloc(sizeof *snapshot);
  bool read = snapshot ? read_group(snapshot, arguments, json, problem) : fail(problem, "out of host memory");
  free(snapshot);
  return read;
}

// A pod's folder is its tenant's to fill, and Node can read a part of a folder only at several times the cost.
bool bridge_list_ledgers(const strings *arguments, FILE *json, struct problem *problem) {
  enum { MOST_ENTRIES = 256 };
  DIR *listing = opendir(*arguments[0]);
  fputc('[', json);
  struct dirent *entry;
  for (unsigned seen = 0, found = 0; listing && seen < MOST_ENTRIES && (entry = readdir(listing)); seen++) {
    const char *dot = strrchr(entry->d_name, '.');
    if (dot && !strcmp(dot, ".ledger")) fputs(found++ ? "," : "", json), json_text(json, entry->d_name);
  }
  fputc(']', json);
  if (listing) closedir(listing);
  return true;
}

// Reading a group: its ledger, its record, and the limits that its next process will find.
#include "addon/convert.h"

#include <cerrno>
#include <cmath>
#include <cstring>
#include <unistd.h>

// A record is anyone's to write, so its strings may not end.
template <size_t room> static std::string text_in(const char (&text)[room]) { return {text, strnlen(text, room)}; }

static Fields kind_fields(Napi::Env env, const uint64_t (&kind_bytes)[KINDS]) {
  Fields kinds(env);
  for (unsigned kind = 0; kind < KINDS; kind++) kinds.add(kind_names[kind], kind_bytes[kind]);
  return kinds;
}

static Fields usage_fields(Napi::Env env, Napi::Value card, const snapshot_usage &usage) {
  Napi::Value kinds = kind_fields(env, usage.kind_bytes).object();
  return Fields(env).add("uuid", card).add("usedBytes", usage.used_bytes).add("kindBytes", kinds);
}

static const char *const SOURCE_NAMES[SOURCES] = {"", "set-limit", "vgpu.conf", "environment"};

static Napi::Value refusal_to_js(Napi::Env env, const ledger_refusal &refusal, int record_fd, unsigned device) {
  record_refusal more;
  bool known = record_find_refusal(record_fd, device, &refusal, &more);
  std::vector<Napi::Value> holders;
  for (unsigned i = 0; known && i < min64(more.holder_count, RECORD_HOLDERS); i++) {
    const auto &holder = more.holders[i];
    Fields fields(env);
    holders.push_back(
        fields.add("pid", holder.pid).add("command", text_in(holder.command)).add("usedBytes", holder.bytes).object());
  }
  return Fields(env)
      .add("timeMs", refusal.time_ms)
      .add("pid", refusal.pid)
      .add("kind", kind_names[refusal.kind])
      .add("requestedBytes", refusal.bytes)
      .add("usedBytes", refusal.used_bytes)
      .add("group", known ? to_js(env, text_in(more.group)) : env.Null())
      .add("limitBytes", known && more.limit_bytes != UNLIMITED ? to_js(env, more.limit_bytes) : env.Null())
      .add("holders", holders)
      .add("holderCount", known ? more.holder_count : 0)
      .object();
}

static Napi::Value card_to_js(Napi::Env env, Napi::Value name, const snapshot &ledger, unsigned device, int record_fd) {
  const snapshot_device &card = ledger.devices[device];
  double used_percent = std::nearbyint(card.share * 1000) / 10;
  std::vector<Napi::Value> refusals;
  for (unsigned i = 0; i < card.refusal_count; i++)
    refusals.push_back(refusal_to_js(env, card.refusals[i], record_fd, device));
  resolved_limits in_force = resolve_limits(card.sources);
  Napi::Value memory = memory_to_js(env, limits_memory(in_force.limits));
  return add_limits(usage_fields(env, name, card.usage), memory, limits_compute(in_force.limits))
      .add("memorySource", or_null(env, SOURCE_NAMES[in_force.memory_source]))
      .add("computeSource", or_null(env, SOURCE_NAMES[in_force.compute_source]))
      .add("computeUsedPercent", card.share_known ? to_js(env, used_percent) : env.Null())
      .add("computeHeldMs", card.held_ns / 1000000)
      .add("cardBytes", or_null(env, card.card_bytes))
      .add("peakBytes", card.peak_bytes)
      .add("refusals", card.counters[COUNT_REFUSALS])
      .add("driverOutOfMemory", card.counters[COUNT_DRIVER_OOMS])
      .add("badFrees", card.counters[COUNT_BAD_FREES])
      .add("users", card.counters[COUNT_USERS])
      .add("lastRefusals", refusals)
      .object();
}

static Napi::Value process_to_js(Napi::Env env, const std::vector<Napi::Value> &uuids,
                                 const snapshot_process &process) {
  std::vector<Napi::Value> cards;
  for (unsigned d = 0; d < uuids.size(); d++) {
    if (!(process.devices >> d & 1)) continue;
    bool estimated = process.estimated >> d & 1;
    cards.push_back(usage_fields(env, uuids[d], process.usage[d]).add("overheadEstimated", estimated).object());
  }
  return Fields(env)
      .add("pid", process.pid)
      .add("nvmlPid", or_null(env, uint64_t{process.nvml_pid}))
      .add("joinedMs", process.joined_ms)
      .add("command", process.command)
      .add("cards", cards)
      .object();
}

static Fields ledger_fields(Napi::Env env, const snapshot &ledger, int record_fd) {
  std::vector<Napi::Value> uuids, cards, processes;
  for (unsigned d = 0; d < ledger.device_count; d++) {
    uuids.push_back(to_js(env, ledger.devices[d].uuid));
    cards.push_back(card_to_js(env, uuids[d], ledger, d, record_fd));
  }
  for (unsigned i = 0; i < ledger.process_count; i++)
    processes.push_back(process_to_js(env, uuids, ledger.processes[i]));
  char parent[GROUP_PATH_MAX];
  record_read(record_fd, offsetof(record, parent), parent, sizeof parent);
  return Fields(env).add("parentLedger", text_in(parent)).add("cards", cards).add("processes", processes);
}

struct MachineCard {
  uuid name;
  int index, environment_index;
  uint64_t bytes;
};

static std::vector<MachineCard> cards_from_js(Napi::Value array, char *const *environment) {
  std::vector<MachineCard> cards;
  std::vector<Napi::Value> given = items(array);
  for (Napi::Value each : given) {
    MachineCard card{
        {}, field(each, "index").ToNumber(), 0, uint64_t(field(each, "totalBytes").ToNumber().Int64Value())};
    uuid_parse(c_string(field(each, "uuid")).c_str(), &card.name);
    card.environment_index = limits_index_in_environment(environment, card.index, &card.name, given.size());
    cards.push_back(card);
  }
  return cards;
}

// `limits` and `priority` are what the next process brings, and become what is left over of that.
static Napi::Value read_level(Napi::Env env, level &from, const std::vector<MachineCard> &cards,
                              std::vector<card_limits> &limits, priority_setting &priority, bool reads_files) {
  std::unique_ptr<snapshot> ledger(new snapshot); // not zeroed, as it is over a megabyte
  problem why;
  if (!snapshot_read(from.group.ledger, ledger.get(), &why) && errno != ENOENT)
    throw coded_error(env, "LEDGER", why.text);
  if (reads_files) check(env, "LEDGER", level_read_files, &from);
  for (size_t i = 0; i < cards.size(); i++) {
    snapshot_device *device = snapshot_find_or_add(ledger.get(), &cards[i].name);
    if (!device) continue;
    if (!device->card_bytes) device->card_bytes = cards[i].bytes;
    limits[i] = snapshot_foresee(ledger.get(), device, &from, cards[i].index, limits[i]);
  }
  if (reads_files) priority = snapshot_foresee_priority(ledger.get(), &from, priority);
  priority_setting in_force = priority_in_force(&ledger->priorities);
  bool limited = level_has_limits(&from) || in_force || resolve_limits(ledger->unused.sources).limits;
  for (unsigned d = 0; d < ledger->device_count; d++) limited |= resolve_limits(ledger->devices[d].sources).limits != 0;

  int record_fd = record_open(from.group.ledger, O_RDONLY);
  std::unique_ptr<int, void (*)(int *)> closer(&record_fd, [](int *fd) { *fd < 0 || close(*fd); });
  return ledger_fields(env, *ledger, record_fd)
      .add("isLimited", limited)
      .add("priority", or_null(env, priority_name(in_force)))
      .add("prioritySource", or_null(env, SOURCE_NAMES[priority_source(&ledger->priorities)]))
      .object();
}

static Napi::Value read_ledger(Call call) {
  auto from = std::make_unique<level>();
  from->group = group_from_js(call[0]);
  std::vector<MachineCard> cards = cards_from_js(call[1], nullptr);
  std::vector<card_limits> none(cards.size());
  priority_setting unset = PRIORITY_UNSET;
  return read_level(call.Env(), *from, cards, none, unset, !cards.empty());
}

// Each member keeps a byte locked, past the one for control.
static Napi::Value is_busy(Call call) {
  int fd = open(path_from_js(call[0]).c_str(), O_RDONLY | LEDGER_OPEN_FLAGS);
  struct flock probe = {};
  probe.l_type = F_WRLCK;
  probe.l_start = CONTROL_LOCK + 1;
  bool busy = fd >= 0 && (fcntl(fd, F_OFD_GETLK, &probe) || probe.l_type != F_UNLCK);
  if (fd >= 0) close(fd);
  return to_js(call.Env(), busy);
}

static Napi::Value read_parent(Call call) {
  char parent[GROUP_PATH_MAX] = "";
  record_fetch(path_from_js(call[0]).c_str(), offsetof(record, parent), parent, sizeof parent);
  return to_js(call.Env(), text_in(parent));
}

static Napi::Value read_path(Call call) {
  Path found(call[0], call[1]);
  std::vector<MachineCard> cards = cards_from_js(call[2], found.environment.get());
  std::vector<std::vector<card_limits>> limits(found->count, std::vector<card_limits>(cards.size()));
  std::vector<priority_setting> priorities(found->count);
  std::vector<Napi::Value> ledgers;
  for (unsigned i = 0; i < found->count; i++) {
    level &each = found->levels[i];
    bool joins = each.offered_to == NO_LEVEL && (each.group.kind != GROUP_USER || path_has_users(&*found));
    priorities[i] = each.offered_to == NO_LEVEL ? each.brought.priority : priorities[each.offered_to];
    joins |= priorities[i] != PRIORITY_UNSET;
    for (size_t c = 0; c < cards.size(); c++) {
      limits[i][c] = each.offered_to == NO_LEVEL
                         ? limits_for_card(&each.brought, cards[c].environment_index, &cards[c].name)
                         : limits[each.offered_to][c];
      joins |= limits[i][c] != 0;
    }
    ledgers.push_back(joins ? read_level(call.Env(), each, cards, limits[i], priorities[i], true) : call.Env().Null());
  }
  return to_js(call.Env(), ledgers);
}

static Napi::Value to_js(Napi::Env env, const history_cell &cell) {
  uint64_t kind_bytes[KINDS];
  for (unsigned kind = 0; kind < KINDS; kind++) kind_bytes[kind] = cell.kinds[kind] * UNIT_BYTES;
  bool limited = cell.is_written && cell.limit != NO_LIMIT_UNITS;
  return Fields(env)
      .add("usedBytes", history_cell_total(&cell) * UNIT_BYTES)
      .add("kindBytes", kind_fields(env, kind_bytes).object())
      .add("limitBytes", limited ? to_js(env, cell.limit * UNIT_BYTES) : env.Null())
      .add("refusals", cell.refusals)
      .add("wasPastLimit", cell.was_past_limit != 0)
      .object();
}

static Napi::Value read_run(Call call) {
  Napi::Env env = call.Env();
  std::unique_ptr<snapshot> ledger(new snapshot);
  snapshot_read_open(call[0].ToNumber(), ledger.get());
  int record_fd = call[1].ToNumber();
  std::vector<Napi::Value> histories;
  auto series = std::make_unique<history_series>();
  for (unsigned number = 0; history_read(record_fd, number, series.get()); number++)
    histories.push_back(Fields(env)
                            .add("uuid", series->head.uuid)
                            .add("startMs", series->head.start_ms)
                            .add("stepMs", series->step_ms)
                            .add("pastLimitMs", series->head.past_limit_ms)
                            .add("steps", std::vector(series->cells, series->cells + series->count))
                            .object());
  return ledger_fields(env, *ledger, record_fd).add("histories", histories).object();
}

void export_ledger(Napi::Env env, Napi::Object exports) {
  exports["readLedger"] = Napi::Function::New<read_ledger>(env);
  exports["isBusy"] = Napi::Function::New<is_busy>(env);
  exports["readParent"] = Napi::Function::New<read_parent>(env);
  exports["readPath"] = Napi::Function::New<read_path>(env);
  exports["readRun"] = Napi::Function::New<read_run>(env);
}

// The shim's ledger: reading one, and the limits that set-limit keeps in it.
#include "addon/convert.h"

#include <cerrno>
#include <cmath>
#include <memory>

static Napi::Value to_js(Napi::Env env, const resolved_limits &resolved) {
  static const char *const SOURCES[] = {"", "set-limit", "vgpu.conf", "environment"}; // in the order of `enum source`
  return Fields(env)
      .add("limits", card_limits_to_js(env, resolved.limits))
      .add("memorySource", or_null(env, SOURCES[resolved.memory_source]))
      .add("computeSource", or_null(env, SOURCES[resolved.compute_source]))
      .object();
}

static Napi::Value to_js(Napi::Env env, const ledger_refusal &refusal) {
  return Fields(env)
      .add("timeMs", refusal.time_ms)
      .add("pid", refusal.pid)
      .add("kind", kind_names[refusal.kind])
      .add("requestedBytes", refusal.bytes)
      .add("usedBytes", refusal.used_bytes)
      .object();
}

static Fields usage_fields(Napi::Env env, Napi::Value card, const snapshot_usage &usage) {
  Fields kinds(env);
  for (unsigned kind = 0; kind < KINDS; kind++) kinds.add(kind_names[kind], usage.kind_bytes[kind]);
  return Fields(env).add("uuid", card).add("usedBytes", usage.used_bytes).add("kindBytes", kinds.object());
}

static Napi::Value card_to_js(Napi::Env env, Napi::Value name, const snapshot_device &card) {
  double used_percent = std::nearbyint(card.share * 1000) / 10;
  return usage_fields(env, name, card.usage)
      .add("inForce", card.in_force)
      .add("environment", card_limits_to_js(env, card.environment))
      .add("replaced", card_limits_to_js(env, card.replaced))
      .add("computeUsedPercent", card.share_known ? to_js(env, used_percent) : env.Null())
      .add("computeHeldMs", card.held_ns / 1000000)
      .add("cardBytes", or_null(env, card.card_bytes))
      .add("peakBytes", card.peak_bytes)
      .add("refusals", card.counters[COUNT_REFUSALS])
      .add("driverOutOfMemory", card.counters[COUNT_DRIVER_OOMS])
      .add("badFrees", card.counters[COUNT_BAD_FREES])
      .add("users", card.counters[COUNT_USERS])
      .add("lastRefusals", std::vector(card.refusals, card.refusals + card.refusal_count))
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
      .add("joinedMs", process.joined_ms)
      .add("command", process.command)
      .add("cards", cards)
      .add("own", card_limits_to_js(env, process.own))
      .object();
}

// Gives a card the entry that its first process would make, unless it has one or the ledger is full.
static void add_card(snapshot &ledger, Napi::Value name) {
  snapshot_device card{};
  if (ledger.device_count == LEDGER_DEVICES || !uuid_parse(c_string(name).c_str(), &card.uuid)) return;
  for (unsigned d = 0; d < ledger.device_count; d++)
    if (uuid_equal(&ledger.devices[d].uuid, &card.uuid)) return;
  card.replaced = ledger.replaced;
  ledger.devices[ledger.device_count++] = card;
}

static Napi::Value read_ledger(Call call) {
  Napi::Env env = call.Env();
  std::string path = path_from_js(call[0]);
  std::unique_ptr<snapshot> ledger(new snapshot); // not zeroed, as it is over a megabyte
  problem why;
  if (!snapshot_read(path.c_str(), ledger.get(), &why)) {
    if (errno != ENOENT) throw coded_error(env, "LEDGER", why.text);
    ledger->of_pod = false;
    ledger->replaced = ledger->device_count = ledger->process_count = 0;
  }
  for (Napi::Value card : items(call[1])) add_card(*ledger, field(card, "uuid"));

  std::vector<Napi::Value> uuids, cards, processes;
  for (unsigned d = 0; d < ledger->device_count; d++) {
    uuids.push_back(to_js(env, ledger->devices[d].uuid));
    cards.push_back(card_to_js(env, uuids[d], ledger->devices[d]));
  }
  for (unsigned i = 0; i < ledger->process_count; i++)
    processes.push_back(process_to_js(env, uuids, ledger->processes[i]));
  return Fields(env).add("ofPod", ledger->of_pod).add("cards", cards).add("processes", processes).object();
}

static Napi::Value read_sources(Call call) {
  Napi::Env env = call.Env();
  group files = group_from_js(call[0]);
  limits live, installed, environment;
  check(env, "LEDGER", ledger_get_limits, &files, &live);
  check(env, "LEDGER", limits_from_file, files.installed_conf, &installed);
  check(env, "LEDGER", limits_from_environment, Environment(call[1]).get(), &environment);

  std::vector<Napi::Value> cards;
  for (Napi::Value card : items(call[2])) {
    uuid name{};
    uuid_parse(c_string(field(card, "uuid")).c_str(), &name);
    int index = field(card, "index").ToNumber();
    auto from = [&](const limits &source) { return card_limits_to_js(env, limits_for_card(&source, index, &name)); };
    cards.push_back(Fields(env)
                        .add("live", from(live))
                        .add("installed", from(installed))
                        .add("environment", from(environment))
                        .object());
  }
  return to_js(env, cards);
}

static Napi::Value resolve(Call call) {
  auto from = [&](const char *source) { return card_limits_from_js(field(call[0], source)); };
  return to_js(call.Env(), resolve_limits(from("live"), from("installed"), from("environment")));
}

static Napi::Value get_limits(Call call) {
  group files = group_from_js(call[0]);
  limits all;
  check(call.Env(), "LEDGER", ledger_get_limits, &files, &all);
  return to_js(call.Env(), all);
}

static void set_limits(Call call) {
  group files = group_from_js(call[0]);
  limits all = limits_from_js(call[1]);
  check(call.Env(), "LEDGER", ledger_set_limits, &files, &all);
}

static void make_private_ledger(Call call) {
  limits all = limits_from_js(call[1]);
  check(call.Env(), "LEDGER", ledger_make_private, path_from_js(call[0]).c_str(), &all);
}

void export_ledger(Napi::Env env, Napi::Object exports) {
  exports["readLedger"] = Napi::Function::New<read_ledger>(env);
  exports["readSources"] = Napi::Function::New<read_sources>(env);
  exports["resolveLimits"] = Napi::Function::New<resolve>(env);
  exports["getLimits"] = Napi::Function::New<get_limits>(env);
  exports["setLimits"] = Napi::Function::New<set_limits>(env);
  exports["makePrivateLedger"] = Napi::Function::New<make_private_ledger>(env);
}

// The notices in the machine's folder, and the room that they leave on each card.
#include "addon/convert.h"

#include <cinttypes>

enum { MOST_NOTICES = 1 << 14 };

static const char *const STATES[] = {"waiting", "running", "leaving"};
static const char *const PRIORITIES[] = {"low", "normal", "high"};

static std::string id_text(uint64_t id) {
  char text[17];
  snprintf(text, sizeof text, "%016" PRIx64, id);
  return text;
}

static Napi::Value id_or_null(Napi::Env env, uint64_t id) { return id ? to_js(env, id_text(id)) : env.Null(); }

static std::vector<std::string> id_texts(const uint64_t *ids, unsigned count) {
  std::vector<std::string> texts;
  while (count--) texts.push_back(id_text(*ids++));
  return texts;
}

static std::vector<uuid> chosen(const notice_cards &cards, uint32_t among = UINT32_MAX) {
  std::vector<uuid> uuids;
  for (unsigned i = 0; i < cards.count; i++)
    if (among >> i & 1) uuids.push_back(cards.uuids[i]);
  return uuids;
}

static Fields header_fields(Napi::Env env, const seen_notice &seen, const char *kind) {
  const notice_header &header = seen.notice.header;
  return Fields(env)
      .add("kind", kind)
      .add("id", id_text(header.id))
      .add("uid", seen.uid)
      .add("pid", header.pid)
      .add("pidNamespace", or_null(env, header.pid_namespace))
      .add("arrivalMs", header.arrival_ns / 1e6);
}

static Napi::Value settling_to_js(Napi::Env env, const notice_use &use) {
  if (!use.settles_ns || !use.settled_lease_bytes) return env.Null();
  return Fields(env)
      .add("dueMs", use.settles_ns / 1e6)
      .add("usedBytes", use.settled_used_bytes)
      .add("leaseBytes", use.settled_lease_bytes)
      .object();
}

static Napi::Value process_to_js(Napi::Env env, const seen_notice &seen) {
  const process_notice &process = seen.notice.process;
  std::vector<Napi::Value> reserves, cards;
  for (const notice_reserve *each = process.reserves; each < process.reserves + process.reserve_count; each++)
    reserves.push_back(Fields(env)
                           .add("group", id_text(process.groups[each->level]))
                           .add("size", memory_to_js(env, each->size))
                           .add("cards", chosen(process.placed, each->cards))
                           .object());
  for (const notice_use *use = process.uses; use < process.uses + process.use_count; use++)
    cards.push_back(Fields(env)
                        .add("uuid", use->uuid)
                        .add("usedBytes", min64(minus(use->added_bytes, use->removed_bytes), MEMORY_MAX_BYTES))
                        .add("leaseBytes", use->lease_bytes)
                        .add("askedBytes", use->asked_bytes)
                        .add("settling", settling_to_js(env, *use))
                        .add("managedBytes", use->managed_bytes)
                        .add("unlistedBytes", use->unlisted_bytes)
                        .add("cap", id_or_null(env, use->cap))
                        .object());
  return header_fields(env, seen, "process")
      .add("nvmlPid", or_null(env, process.nvml_pid))
      .add("groups", id_texts(process.groups, process.group_count))
      .add("reserves", reserves)
      .add("cards", cards)
      .object();
}

static Napi::Value launcher_to_js(Napi::Env env, const seen_notice &seen) {
  const launcher_notice &launcher = seen.notice.launcher;
  std::vector<Napi::Value> ancestors, exceptions;
  for (const notice_ancestor *each = launcher.ancestors; each < launcher.ancestors + launcher.ancestor_count; each++)
    ancestors.push_back(
        Fields(env).add("group", id_text(each->group)).add("limit", memory_to_js(env, each->limit)).object());
  for (unsigned i = 0; i < launcher.exception_count; i++)
    exceptions.push_back(Fields(env)
                             .add("group", id_text(launcher.ancestors[launcher.exceptions[i].ancestor].group))
                             .add("uuid", launcher.allowed.uuids[launcher.exceptions[i].card])
                             .add("limit", memory_to_js(env, launcher.exceptions[i].limit))
                             .object());
  return header_fields(env, seen, "launcher")
      .add("revision", launcher.revision)
      .add("isClaiming", bool(launcher.is_claiming))
      .add("heldMs", or_null(env, launcher.held_ns / 1e6))
      .add("headMs", or_null(env, launcher.head_ns / 1e6))
      .add("exceptions", exceptions)
      .add("hasOwner", seen.has_owner)
      .add("state", STATES[launcher.state])
      .add("priority", PRIORITIES[launcher.priority - PRIORITY_LOW])
      .add("isPreemptible", bool(launcher.is_preemptible))
      .add("group", id_text(launcher.group))
      .add("ancestors", ancestors)
      .add("size", memory_to_js(env, launcher.size))
      .add("cardsWanted", launcher.cards_wanted)
      .add("allowed", chosen(launcher.allowed))
      .add("held", chosen(launcher.held))
      .add("startedMs", or_null(env, launcher.started_ns / 1e6))
      .object();
}

static Napi::Value to_js(Napi::Env env, const seen_notice &seen) {
  return (seen.notice.header.kind == NOTICE_PROCESS ? process_to_js : launcher_to_js)(env, seen);
}

static std::vector<seen_notice> read_all(Napi::Value folder) {
  std::vector<seen_notice> all;
  auto keep = [](const seen_notice *seen, void *context) {
    auto &kept = *static_cast<std::vector<seen_notice> *>(context);
    if (kept.size() < MOST_NOTICES) kept.push_back(*seen);
  };
  notices_visit(path_from_js(folder).c_str(), keep, &all);
  return all;
}

static Napi::Value read_notices(Call call) { return to_js(call.Env(), read_all(call[0])); }

static Napi::Value reread_notices(Call call) {
  Napi::Env env = call.Env();
  std::vector<Napi::Value> all;
  for (const seen_notice &seen : read_all(call[0])) {
    Napi::Value id = to_js(env, id_text(seen.notice.header.id)), known = call[1].As<Napi::Object>().Get(id);
    bool is_known = seen.notice.header.kind == NOTICE_LAUNCHER && seen.has_owner && known.IsNumber() &&
                    known.ToNumber().Uint32Value() == seen.notice.launcher.revision;
    all.push_back(is_known ? id : to_js(env, seen));
  }
  return to_js(env, all);
}

// For showing. Nobody knows whose managed memory it is that lies on the card, so each has a like part of theirs there.
static void count_managed_as_used(survey *found, uint64_t on_card_bytes) {
  if (!on_card_bytes) return;
  surveyed_process *end = found->processes + found->process_count;
  double all_bytes = 0;
  for (surveyed_process *each = found->processes; each < end; each++) all_bytes += each->use.managed_bytes;
  for (surveyed_process *each = found->processes; each < end; each++)
    each->used_bytes += uint64_t(on_card_bytes * (each->use.managed_bytes / all_bytes));
  survey_total(found);
}

static Napi::Value room_on(Napi::Value card, const std::vector<seen_notice> &before,
                           const std::vector<seen_notice> &after) {
  Napi::Env env = card.Env();
  survey found{};
  std::unique_ptr<survey, decltype(&survey_free)> freed(&found, survey_free);
  uuid_parse(c_string(field(card, "uuid")).c_str(), &found.uuid);
  found.card_bytes = field(card, "totalBytes").ToNumber().Int64Value();
  for (const seen_notice &seen : before) survey_add(&seen, &found);
  survey_turn(&found);
  for (const seen_notice &seen : after) survey_add(&seen, &found);
  survey_close(&found);
  uint64_t free_bytes = field(card, "freeBytes").ToNumber().Int64Value();
  uint64_t managed_bytes = survey_managed_bytes(&found, free_bytes);
  uint64_t unused_bytes = minus(survey_total(&found), managed_bytes);
  count_managed_as_used(&found, managed_bytes);

  std::vector<Napi::Value> reserves;
  for (const surveyed_reserve *each = found.reserves; each < found.reserves + found.reserve_count; each++)
    reserves.push_back(Fields(env)
                           .add("group", id_text(each->id))
                           .add("enclosing", id_or_null(env, each->enclosing))
                           .add("bytes", each->bytes)
                           .add("usedBytes", each->used_bytes)
                           .object());
  return Fields(env)
      .add("card", card)
      .add("roomBytes", field(card, "freeBytes").ToNumber().DoubleValue() - double(unused_bytes))
      .add("reserves", reserves)
      .object();
}

static Napi::Value read_room(Call call) {
  bool asks = call[1].IsFunction();
  std::vector<seen_notice> before = asks ? read_all(call[0]) : std::vector<seen_notice>();
  std::vector<Napi::Value> rooms = items(asks ? call[1].As<Napi::Function>().Call({}) : call[1]);
  std::vector<seen_notice> after = read_all(call[0]);
  for (Napi::Value &card : rooms) card = room_on(card, asks ? before : after, after);
  return Fields(call.Env()).add("notices", after).add("rooms", rooms).object();
}

static Napi::Value machine_folder(Call call) {
  char folder[GROUP_PATH_MAX];
  check(call.Env(), "SETTINGS", machine_folder_find, Environment(call[0]).get(), folder);
  return to_js(call.Env(), folder);
}

static void try_machine_folder(Call call) {
  auto own = std::make_unique<own_notice>();
  notice_begin(own.get(), path_from_js(call[0]).c_str(), NOTICE_PROCESS);
  check(call.Env(), "LEDGER", notice_publish, own.get());
  notice_withdraw(own.get());
}

static Napi::Value group_id(Call call) {
  return to_js(call.Env(), id_text(notice_group_id(path_from_js(call[0]).c_str())));
}

void export_notices(Napi::Env env, Napi::Object exports) {
  exports["machineFolder"] = Napi::Function::New<machine_folder>(env);
  exports["tryMachineFolder"] = Napi::Function::New<try_machine_folder>(env);
  exports["groupId"] = Napi::Function::New<group_id>(env);
  exports["readNotices"] = Napi::Function::New<read_notices>(env);
  exports["rereadNotices"] = Napi::Function::New<reread_notices>(env);
  exports["readRoom"] = Napi::Function::New<read_room>(env);
}

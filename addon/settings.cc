// The shim's settings: parsing limits, and finding a group's files.
#include "addon/convert.h"

#include <dirent.h>

static Napi::Value parse_memory(Call call) {
  memory_limit limit;
  check(call.Env(), "USAGE", memory_parse, c_string(call[0]).c_str(), DIALECT_COMMAND, &limit);
  return memory_to_js(call.Env(), limit);
}

static Napi::Value parse_compute(Call call) {
  compute_limit limit;
  check(call.Env(), "USAGE", compute_parse, c_string(call[0]).c_str(), DIALECT_COMMAND, &limit);
  return to_js(call.Env(), compute_percent(limit));
}

static Napi::Value parse_uuid(Call call) {
  uuid card;
  return uuid_parse(c_string(call[0]).c_str(), &card) ? to_js(call.Env(), card) : call.Env().Null();
}

static Napi::Value bytes_on_card(Call call) {
  memory_limit limit = memory_from_js(call[0]);
  uint64_t card_bytes = call[1].ToNumber().Int64Value(), bytes = memory_bytes(limit, card_bytes);
  bool known = bytes != UNLIMITED && (card_bytes || memory_form(limit) != MEMORY_PERCENT);
  return known ? to_js(call.Env(), bytes) : call.Env().Null();
}

static Napi::Value environment_limits(Call call) {
  limits all;
  check(call.Env(), "SETTINGS", limits_from_environment, Environment(call[0]).get(), &all);
  return to_js(call.Env(), all);
}

static Napi::Value file_limits(Call call) {
  limits all;
  check(call.Env(), "SETTINGS", limits_from_file, c_string(call[0]).c_str(), &all);
  return to_js(call.Env(), all);
}

static void save_limits(Call call) {
  limits all = limits_from_js(call[1]);
  check(call.Env(), "SETTINGS", limits_to_file, c_string(call[0]).c_str(), &all);
}

static Napi::Value control_disabled(Call call) {
  return to_js(call.Env(), environment_disables_control(Environment(call[0]).get()));
}

static Napi::Value find_group(Call call) {
  group files;
  check(call.Env(), "SETTINGS", group_find, Environment(call[0]).get(), c_string(call[1]).c_str(), &files);
  return to_js(call.Env(), files);
}

static void make_folder(Call call) {
  group files = group_from_js(call[0]);
  check(call.Env(), "LEDGER", group_make_folder, &files);
}

// Node can read a part of a folder only at several times the cost.
static Napi::Value list_folder(Call call) {
  std::vector<std::string> names;
  uint32_t most = call[1].ToNumber();
  if (DIR *folder = opendir(c_string(call[0]).c_str())) {
    for (dirent *entry; names.size() < most && (entry = readdir(folder));) names.push_back(entry->d_name);
    closedir(folder);
  }
  return to_js(call.Env(), names);
}

void export_settings(Napi::Env env, Napi::Object exports) {
  exports["parseMemory"] = Napi::Function::New<parse_memory>(env);
  exports["parseCompute"] = Napi::Function::New<parse_compute>(env);
  exports["parseUuid"] = Napi::Function::New<parse_uuid>(env);
  exports["memoryBytes"] = Napi::Function::New<bytes_on_card>(env);
  exports["environmentLimits"] = Napi::Function::New<environment_limits>(env);
  exports["fileLimits"] = Napi::Function::New<file_limits>(env);
  exports["saveLimits"] = Napi::Function::New<save_limits>(env);
  exports["controlDisabled"] = Napi::Function::New<control_disabled>(env);
  exports["findGroup"] = Napi::Function::New<find_group>(env);
  exports["makeFolder"] = Napi::Function::New<make_folder>(env);
  exports["listFolder"] = Napi::Function::New<list_folder>(env);
}

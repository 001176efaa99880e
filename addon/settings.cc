// The shim's settings: parsing limits, and the files that hold them.
#include "addon/convert.h"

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

void export_settings(Napi::Env env, Napi::Object exports) {
  exports["parseMemory"] = Napi::Function::New<parse_memory>(env);
  exports["parseCompute"] = Napi::Function::New<parse_compute>(env);
  exports["parseUuid"] = Napi::Function::New<parse_uuid>(env);
  exports["memoryBytes"] = Napi::Function::New<bytes_on_card>(env);
  exports["environmentLimits"] = Napi::Function::New<environment_limits>(env);
  exports["fileLimits"] = Napi::Function::New<file_limits>(env);
  exports["saveLimits"] = Napi::Function::New<save_limits>(env);
  exports["controlDisabled"] = Napi::Function::New<control_disabled>(env);
}

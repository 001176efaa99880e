// Changing a ledger from outside its group: its limits, and its removal.
#include "addon/convert.h"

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

static Napi::Value lock_limits(Call call) {
  group files = group_from_js(call[0]);
  problem why;
  int fd = ledger_lock_limits(&files, &why);
  if (fd < 0) throw coded_error(call.Env(), "LEDGER", why.text);
  return to_js(call.Env(), fd);
}

static Napi::Value lock_file(Call call) {
  uint64_t longest_ns = call[1].ToNumber().Int64Value() * 1000000;
  return to_js(call.Env(), byte_lock_within(call[0].ToNumber(), CONTROL_LOCK, longest_ns));
}

static void remove_if_idle(Call call) { ledger_remove_if_idle(path_from_js(call[0]).c_str(), call[1].ToBoolean()); }

void export_control(Napi::Env env, Napi::Object exports) {
  exports["getLimits"] = Napi::Function::New<get_limits>(env);
  exports["setLimits"] = Napi::Function::New<set_limits>(env);
  exports["lockLimits"] = Napi::Function::New<lock_limits>(env);
  exports["lockFile"] = Napi::Function::New<lock_file>(env);
  exports["removeIfIdle"] = Napi::Function::New<remove_if_idle>(env);
}

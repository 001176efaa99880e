// What the addon's files share. lib/core/addon/types.ts declares all that they export, and every object that crosses.
#pragma once

#include <napi.h>

#include <array>
#include <optional>
#include <vector>

using Call = const Napi::CallbackInfo &;

void export_settings(Napi::Env env, Napi::Object exports);
void export_groups(Napi::Env env, Napi::Object exports);
void export_ledger(Napi::Env env, Napi::Object exports);
void export_control(Napi::Env env, Napi::Object exports);
void export_notices(Napi::Env env, Napi::Object exports);
void export_pipes(Napi::Env env, Napi::Object exports);
void export_nvml(Napi::Env env, Napi::Object exports);

// An error with a `code` from lib/core/errors.ts. lib/core/addon turns it into a VgpuError.
Napi::Error coded_error(Napi::Env env, const char *code, const std::string &message);

// A string argument for C, which would cut it short at a NUL.
std::string c_string(Napi::Value value);

// The elements of an array argument.
std::vector<Napi::Value> items(Napi::Value array);

// Numbers, booleans and strings. Each file overloads this for its own structs. Bytes that are not UTF-8 become U+FFFD.
template <typename Plain> Napi::Value to_js(Napi::Env env, const Plain &value) { return Napi::Value::From(env, value); }

template <typename Item> Napi::Value to_js(Napi::Env env, const std::optional<Item> &item) {
  return item ? to_js(env, *item) : env.Undefined();
}

template <typename Item> Napi::Value to_js(Napi::Env env, const std::vector<Item> &items) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); i++) array.Set(i, to_js(env, items[i]));
  return array;
}

// Null for zero or an empty string, which is how the shim's structs say "none".
template <typename Plain> Napi::Value or_null(Napi::Env env, const Plain &value) {
  if constexpr (std::is_arithmetic_v<Plain>)
    return value ? to_js(env, value) : env.Null();
  else
    return *value ? to_js(env, value) : env.Null();
}

// Builds an object: `Fields(env).add("pid", pid).add("command", command).object()`. Each name must be a static string.
class Fields {
public:
  explicit Fields(Napi::Env env) : env(env) {}

  template <typename Value> Fields &add(const char *name, const Value &value) {
    names.at(count) = name;
    values[count++] = to_js(env, value);
    return *this;
  }

  Napi::Value object() const;

private:
  static constexpr size_t MOST = 24;
  Napi::Env env;
  size_t count = 0;
  std::array<const char *, MOST> names;
  std::array<napi_value, MOST> values;
};

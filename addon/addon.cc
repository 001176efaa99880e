#include "addon/addon.h"

#include <map>
#include <string_view>

Napi::Error coded_error(Napi::Env env, const char *code, const std::string &message) {
  Napi::Error error = Napi::Error::New(env, message);
  error.Set("code", code);
  return error;
}

std::string c_string(Napi::Value value) {
  std::string text = value.ToString();
  if (text.find('\0') == std::string::npos) return text;
  throw coded_error(value.Env(), "USAGE", "a value holds a NUL character; remove it");
}

std::vector<Napi::Value> items(Napi::Value array) {
  std::vector<Napi::Value> all(array.As<Napi::Array>().Length());
  for (uint32_t i = 0; i < all.size(); i++) all[i] = array.As<Napi::Array>().Get(i);
  return all;
}

// Setting properties one by one through N-API is several times slower than an object literal. So each list of names
// gets a function such as `(pid, command) => ({pid, command})`, found again by the addresses of those names.
using Literals = std::map<std::string, Napi::FunctionReference, std::less<>>;

Napi::Value Fields::object() const {
  Literals &literals = *env.GetInstanceData<Literals>();
  std::string_view key(reinterpret_cast<const char *>(names.data()), count * sizeof names[0]);
  auto literal = literals.find(key);
  if (literal == literals.end()) {
    std::string list;
    for (size_t i = 0; i < count; i++) list += std::string(names[i]) + ",";
    Napi::Value function = env.RunScript("(" + list + ") => ({" + list + "})");
    literal = literals.emplace(key, Napi::Persistent(function.As<Napi::Function>())).first;
  }
  return literal->second.Value().Call(env.Undefined(), count, values.data());
}

static Napi::Object initialise(Napi::Env env, Napi::Object exports) {
  env.SetInstanceData(new Literals);
  for (auto add :
       {export_settings, export_groups, export_ledger, export_control, export_notices, export_pipes, export_nvml})
    add(env, exports);
  return exports;
}

NODE_API_MODULE(vgpu, initialise)

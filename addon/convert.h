// The shim's limits and groups, to and from their JavaScript objects.
#pragma once

#include "addon/addon.h"

#include <memory>

extern "C" {
#define _Alignas alignas
#define _Static_assert static_assert
#include "ledger/control.h"
#include "ledger/launch.h"
#include "ledger/liveness.h"
#include "ledger/record.h"
#include "ledger/removal.h"
#include "ledger/snapshot.h"
#include "machine/survey.h"
#include "settings/environment.h"
#include "settings/folders.h"
#include "settings/scopes.h"
}

// Calls one of the shim's functions that end in a `struct problem *`, and throws the problem if it fails.
template <typename Function, typename... Arguments>
void check(Napi::Env env, const char *code, Function function, Arguments... arguments) {
  problem why;
  if (!function(arguments..., &why)) throw coded_error(env, code, why.text);
}

inline Napi::Value field(Napi::Value object, const char *name) { return object.As<Napi::Object>().Get(name); }

// An object of variables, as the array of KEY=VALUE strings that the shim reads.
class Environment {
public:
  explicit Environment(Napi::Value variables);
  char *const *get() const { return pointers.data(); }

private:
  std::vector<std::string> entries;
  std::vector<char *> pointers;
};

// The path of a process with these variables, whose copies of the shim are in these folders.
class Path {
public:
  Path(Napi::Value variables, Napi::Value library_folders);
  path &operator*() const { return *found; }
  path *operator->() const { return found.get(); }
  const Environment environment;

private:
  std::unique_ptr<path, decltype(&free)> found;
};

Napi::Value to_js(Napi::Env env, const uuid &card);

// MemoryLimit or null. In C it is a plain integer, so it can't overload `to_js`.
Napi::Value memory_to_js(Napi::Env env, memory_limit limit);
memory_limit memory_from_js(Napi::Value limit);

// The fields of CardLimits. Those of LimitEntry differ only in how they give the memory limit.
Fields add_limits(Fields fields, Napi::Value memory, compute_limit compute);

// LimitEntry[]
Napi::Value to_js(Napi::Env env, const limits &all);
limits limits_from_js(Napi::Value entries);

// GroupFiles
Napi::Value to_js(Napi::Env env, const group &files);
group group_from_js(Napi::Value files);

// A ledger's path, no longer than the shim can take.
std::string path_from_js(Napi::Value path);

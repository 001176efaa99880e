// What the addon's files share.
#pragma once

#include <napi.h>

// Each file adds its own exports: `static const Exports exports([](Napi::Env env, Napi::Object to) { ... });`
class Exports {
public:
  using Add = void (*)(Napi::Env, Napi::Object);
  explicit Exports(Add add);
};

// An error with a `code` from lib/core/errors.ts. lib/core/addon turns it into a VgpuError.
Napi::Error coded_error(Napi::Env env, const char *code, const std::string &message);

// NVML's own entry points, even where the shim is preloaded into this process. Safe on any thread.
#pragma once

#include "addon/nvml_abi.h"

#include <optional>
#include <string>

struct NvmlFailure {
  const char *call;
  int code;
  std::string message;
};

class Nvml {
public:
  // `library` is a soname or a path. It is never unloaded, and nvmlInit is the caller's to call. Construct another to
  // try again after a failure.
  explicit Nvml(const std::string &library);

  // NVML's result, or NVML_ERROR_FUNCTION_NOT_FOUND. The arguments' types must be exactly the parameters'.
  template <typename... Arguments> int call(const char *name, Arguments... arguments) const {
    auto function = reinterpret_cast<int (*)(Arguments...)>(symbol(name));
    return function ? function(arguments...) : nvml_abi::FUNCTION_NOT_FOUND;
  }

  // A call's result in NVML's own words; nothing for a success.
  std::optional<NvmlFailure> failure(const char *call, int result) const;

  std::optional<NvmlFailure> load_failure;

private:
  void *symbol(const char *name) const;

  void *handle;
};

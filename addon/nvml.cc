#include "addon/nvml.h"

#include <dlfcn.h>

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

// A preloaded shim replaces dlsym, and would answer with hooks that show the quota in place of the card.
static decltype(&dlsym) glibc_dlsym() {
  void *libdl = dlopen("libdl.so.2", RTLD_LAZY);
  void *found = libdl ? dlvsym(libdl, "dlsym", FIRST_GLIBC) : nullptr;
  return found ? reinterpret_cast<decltype(&dlsym)>(found) : dlsym;
}

Nvml::Nvml(const std::string &library) : handle(dlopen(library.c_str(), RTLD_LAZY | RTLD_NODELETE)) {
  if (!handle) load_failure = {"dlopen", nvml_abi::LIBRARY_NOT_FOUND, dlerror()};
}

void *Nvml::symbol(const char *name) const {
  static const auto look_up = glibc_dlsym();
  return handle ? look_up(handle, name) : nullptr;
}

std::optional<NvmlFailure> Nvml::failure(const char *call, int result) const {
  if (result == nvml_abi::SUCCESS) return std::nullopt;
  auto words = reinterpret_cast<const char *(*)(int)>(symbol("nvmlErrorString"));
  const char *text = words ? words(result) : nullptr;
  return NvmlFailure{call, result, text ? text : "NVML error " + std::to_string(result)};
}

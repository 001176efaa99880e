// One initialisation of NVML with one event set. Every method may block for ever, so none runs on Node's threads.
#pragma once

#include "abi/nvml.h"
#include "addon/nvml_abi.h"

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

struct NvmlFailure {
  const char *call;
  int code;
  std::string message;
};

struct Reading {
  unsigned index;
  std::optional<std::string> uuid, name, bus_id;
  std::optional<uint64_t> events, recovery_action, energy_millijoules, uncorrected_errors, driver_bytes;
  std::optional<nvmlMemory_t> memory;
  std::optional<std::vector<nvmlProcessInfo_v1_t>> processes;
  std::optional<std::vector<nvmlProcessUtilizationSample_t>> samples;
  std::optional<unsigned> busy_percent;
  bool persistent = false;
  std::optional<NvmlFailure> failure;
};

struct NvmlEvent {
  std::optional<std::string> uuid;
  uint64_t type = 0, data = 0;
};

struct Answer {
  std::vector<Reading> readings;
  std::vector<NvmlEvent> events;
  std::optional<NvmlFailure> failure;
};

struct NvmlLibrary {
  std::string path;            // or a soname
  std::string simulator_state; // empty but for the simulator's
};

class Nvml {
public:
  // `library` is never unloaded. With no `event_types` it makes no event set,
  // and reads each card's memory in place of its health.
  Answer open(const NvmlLibrary &library, uint64_t event_types);
  Answer inspect(const std::vector<unsigned> &skip, bool with_processes = false);
  Answer wait(unsigned timeout_ms, unsigned most);
  Answer close();

  // The only member that another thread may read.
  std::atomic<const char *> current_call{"dlopen"};

private:
  struct Registered {
    void *device;
    std::string uuid;
    uint64_t events;
  };

  // NVML's result, or NVML_ERROR_FUNCTION_NOT_FOUND. The arguments' types must be exactly the parameters'.
  template <typename... Arguments> int call(const char *name, Arguments... arguments);
  std::optional<NvmlFailure> failure_of(int result) const;
  int create_set();
  int renew_set();
  int read(Reading &reading, bool with_processes);
  void read_processes(void *device, const char *list, Reading &reading);
  void read_utilisation(void *device, Reading &reading);
  int subscribe(void *device, Reading &reading);
  std::optional<std::string> uuid_of(void *device);

  void *handle = nullptr;
  bool initialised = false;
  void *event_set = nullptr;
  bool set_broken = false; // by a registration that failed with UNKNOWN, after which nvml.h says to free it
  uint64_t wanted_events = 0;
  std::vector<Registered> registered;
};

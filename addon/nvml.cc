#include "addon/nvml.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <dlfcn.h>
#include <utility>

using namespace nvml_abi;

// A preloaded shim answers with hooks that show the limit in place of the card. Neither the shim of an earlier release
// nor a peer can be asked for the function behind a hook, so their dlsym is passed over too.
#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif

static void *look_up(void *library, const char *name) {
  static void *const libdl = dlopen("libdl.so.2", RTLD_LAZY);
  static const auto glibc_dlsym =
      libdl ? reinterpret_cast<decltype(&dlsym)>(dlvsym(libdl, "dlsym", FIRST_GLIBC)) : nullptr;
  static const auto unhooked = reinterpret_cast<void *(*)(void *)>(dlsym(RTLD_DEFAULT, "vgpu_unhooked"));
  void *found = (glibc_dlsym ? glibc_dlsym : dlsym)(library, name);
  return unhooked ? unhooked(found) : found;
}

template <typename Function> static Function *find(void *library, const char *name) {
  return library ? reinterpret_cast<Function *>(look_up(library, name)) : nullptr;
}

template <typename... Arguments> int Nvml::call(const char *name, Arguments... arguments) {
  current_call = name;
  auto function = find<int(Arguments...)>(handle, name);
  return function ? function(arguments...) : NVML_ERROR_FUNCTION_NOT_FOUND;
}

std::optional<NvmlFailure> Nvml::failure_of(int result) const {
  if (result == NVML_SUCCESS) return std::nullopt;
  auto words = find<const char *(int)>(handle, "nvmlErrorString");
  const char *text = words ? words(result) : nullptr;
  return NvmlFailure{current_call, result, text ? text : "NVML error " + std::to_string(result)};
}

int Nvml::create_set() {
  void *made = nullptr;
  int result = call("nvmlEventSetCreate", &made);
  if (result == NVML_SUCCESS) event_set = made;
  return result;
}

Answer Nvml::open(const NvmlLibrary &library, uint64_t event_types) {
  handle = dlopen(library.path.c_str(), RTLD_LAZY | RTLD_NODELETE);
  if (!handle) return {{}, {}, NvmlFailure{"dlopen", NVML_ERROR_LIBRARY_NOT_FOUND, dlerror()}};
  auto choose = library.simulator_state.empty() ? nullptr : find<void(const char *)>(handle, "vgpu_simulator_choose");
  if (choose) choose(library.simulator_state.c_str());
  int result = call("nvmlInit_v2");
  initialised = result == NVML_SUCCESS;
  wanted_events = event_types;
  if (initialised && wanted_events && (result = create_set()) == NVML_ERROR_NOT_SUPPORTED) result = NVML_SUCCESS;
  return {{}, {}, failure_of(result)};
}

int Nvml::subscribe(void *device, Reading &reading) {
  for (const Registered &card : registered) {
    if (card.device != device) continue;
    reading.events = card.events;
    return NVML_SUCCESS;
  }
  unsigned long long events = 0;
  int result = event_set ? call("nvmlDeviceGetSupportedEventTypes", device, &events) : NVML_ERROR_NOT_SUPPORTED;
  events &= wanted_events;
  if (result == NVML_SUCCESS && events) {
    result = call("nvmlDeviceRegisterEvents", device, events, event_set);
    set_broken |= result == NVML_ERROR_UNKNOWN;
  }
  if (result != NVML_SUCCESS && result != NVML_ERROR_NOT_SUPPORTED) return result;
  reading.events = result == NVML_SUCCESS ? events : 0;
  registered.push_back({device, *reading.uuid, *reading.events});
  return NVML_SUCCESS;
}

// Moves the registered cards to a new event set.
int Nvml::renew_set() {
  set_broken = false;
  call("nvmlEventSetFree", std::exchange(event_set, nullptr));
  int result = create_set();
  for (const Registered &card : registered)
    if (result == NVML_SUCCESS && card.events)
      result = call("nvmlDeviceRegisterEvents", card.device, card.events, event_set);
  return result;
}

// Any query may be unsupported, but each can tell that the card is gone.
static bool is_down(int result) { return result == NVML_ERROR_GPU_IS_LOST || result == NVML_ERROR_RESET_REQUIRED; }

// A list may grow between two calls. Every driver has those with no version in their names.
void Nvml::read_processes(void *device, const char *list, Reading &reading) {
  enum : unsigned { SPARE = 64, MOST = 1 << 16, TRIES = 4 };
  std::vector<nvmlProcessInfo_v1_t> found;
  unsigned count = 0;
  int result = NVML_ERROR_INSUFFICIENT_SIZE;
  for (unsigned tries = 0; result == NVML_ERROR_INSUFFICIENT_SIZE && count < MOST && tries < TRIES; tries++) {
    found.resize(count += SPARE);
    result = call(list, device, &count, found.data());
  }
  if (result != NVML_SUCCESS || count > found.size()) return;
  if (!reading.processes) reading.processes.emplace();
  reading.processes->insert(reading.processes->end(), found.begin(), found.begin() + count);
}

void Nvml::read_utilisation(void *device, Reading &reading) {
  using namespace std::chrono;
  nvmlUtilization_t whole;
  if (call("nvmlDeviceGetUtilizationRates", device, &whole) == NVML_SUCCESS) reading.busy_percent = whole.gpu;
  unsigned count = 4096;
  std::vector<nvmlProcessUtilizationSample_t> found(count);
  unsigned long long since_us = duration_cast<microseconds>(system_clock::now().time_since_epoch() - 1s).count();
  int result = call("nvmlDeviceGetProcessUtilization", device, found.data(), &count, since_us);
  if (result == NVML_ERROR_NOT_FOUND) reading.samples.emplace();
  if (result != NVML_SUCCESS || count > found.size()) return;
  // Some drivers fill the rest of the buffer with zeros or rubbish.
  auto is_sound = [](const auto &each) { return each.smUtil <= 100 && (each.pid || each.smUtil); };
  std::copy_if(found.begin(), found.begin() + count, std::back_inserter(reading.samples.emplace()), is_sound);
}

int Nvml::read(Reading &reading, bool with_processes) {
  void *device = nullptr;
  char text[TEXT_BYTES + 1] = "";
  int result = call("nvmlDeviceGetHandleByIndex_v2", reading.index, &device);
  if (result == NVML_SUCCESS) result = call("nvmlDeviceGetUUID", device, +text, unsigned{TEXT_BYTES});
  if (result != NVML_SUCCESS) return result;
  reading.uuid = text;
  if (call("nvmlDeviceGetName", device, +text, unsigned{TEXT_BYTES}) == NVML_SUCCESS) reading.name = text;
  if (!wanted_events) {
    nvmlMemory_v2_t parts{sizeof parts | 2 << 24};
    if (call("nvmlDeviceGetMemoryInfo_v2", device, &parts) == NVML_SUCCESS) reading.driver_bytes = parts.reserved;
    nvmlMemory_t memory;
    if (call("nvmlDeviceGetMemoryInfo", device, &memory) == NVML_SUCCESS) reading.memory = memory;
    if (!with_processes) return NVML_SUCCESS;
    read_processes(device, "nvmlDeviceGetComputeRunningProcesses", reading);
    read_processes(device, "nvmlDeviceGetGraphicsRunningProcesses", reading);
    if (reading.processes && !reading.processes->empty()) read_utilisation(device, reading);
    return NVML_SUCCESS;
  }

  // Registering comes first: a fault then shows either as an event or in the recovery action.
  reading.failure = failure_of(subscribe(device, reading));

  FieldValue action{};
  action.field = FIELD_RECOVERY_ACTION;
  result = call("nvmlDeviceGetFieldValues", device, 1, &action);
  if (result == NVML_SUCCESS) result = action.result;
  if (is_down(result)) return result;
  if (result == NVML_SUCCESS) reading.recovery_action = static_cast<uint32_t>(action.value);

  int persistent = 0;
  if (is_down(result = call("nvmlDeviceGetPersistenceMode", device, &persistent))) return result;
  reading.persistent = persistent;

  unsigned long long energy = 0;
  if (is_down(result = call("nvmlDeviceGetTotalEnergyConsumption", device, &energy))) return result;
  if (result == NVML_SUCCESS) reading.energy_millijoules = energy;

  unsigned long long errors = 0;
  if (call("nvmlDeviceGetTotalEccErrors", device, int{ECC_UNCORRECTED}, int{ECC_VOLATILE}, &errors) == NVML_SUCCESS)
    reading.uncorrected_errors = errors;

  PciInfo pci{};
  if (call("nvmlDeviceGetPciInfo_v3", device, &pci) == NVML_SUCCESS) {
    snprintf(text, sizeof text, "%04x:%02x:%02x", pci.domain, pci.bus, pci.device);
    reading.bus_id = text;
  }
  return NVML_SUCCESS;
}

Answer Nvml::inspect(const std::vector<unsigned> &skip, bool with_processes) {
  unsigned count = 0;
  Answer answer{{}, {}, failure_of(call("nvmlDeviceGetCount_v2", &count))};
  for (unsigned index = 0; !answer.failure && index < count; index++) {
    Reading &reading = answer.readings.emplace_back();
    reading.index = index;
    if (std::count(skip.begin(), skip.end(), index)) continue;
    if (int result = read(reading, with_processes)) reading.failure = failure_of(result);
    if (set_broken) answer.failure = failure_of(renew_set());
  }
  return answer;
}

std::optional<std::string> Nvml::uuid_of(void *device) {
  for (const Registered &card : registered)
    if (card.device == device) return card.uuid;
  char text[TEXT_BYTES + 1] = "";
  if (call("nvmlDeviceGetUUID", device, +text, unsigned{TEXT_BYTES}) != NVML_SUCCESS) return std::nullopt;
  return text;
}

Answer Nvml::wait(unsigned timeout_ms, unsigned most) {
  Answer answer;
  while (answer.events.size() < most) {
    EventData event{};
    int result = call("nvmlEventSetWait_v2", event_set, &event, answer.events.empty() ? timeout_ms : 0u);
    if (result == NVML_ERROR_TIMEOUT || (answer.failure = failure_of(result))) break;
    answer.events.push_back({uuid_of(event.device), event.type, event.data});
  }
  return answer;
}

Answer Nvml::close() {
  if (event_set) call("nvmlEventSetFree", event_set);
  if (initialised) call("nvmlShutdown");
  return {};
}

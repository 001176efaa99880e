#include "addon/events_session.h"

#include <algorithm>
#include <utility>

using namespace nvml_abi;

int EventSession::create_set() {
  void *made = nullptr;
  int result = call("nvmlEventSetCreate", &made);
  if (result == SUCCESS) event_set = made;
  return result;
}

Answer EventSession::open(const std::string &library, bool attach, uint64_t event_types) {
  nvml.emplace(library);
  if (nvml->load_failure) return {{}, {}, nvml->load_failure};
  int result = attach ? FUNCTION_NOT_FOUND : call("nvmlInitWithFlags", unsigned{INIT_FLAG_NO_ATTACH});
  if (result != SUCCESS) result = call("nvmlInit_v2");
  initialised = result == SUCCESS;
  wanted_events = event_types;
  if (initialised && wanted_events && (result = create_set()) == NOT_SUPPORTED) result = SUCCESS;
  return {{}, {}, failure_of(result)};
}

int EventSession::subscribe(void *device, Reading &reading) {
  for (const Registered &card : registered) {
    if (card.device != device) continue;
    reading.events = card.events;
    return SUCCESS;
  }
  unsigned long long events = 0;
  int result = event_set ? call("nvmlDeviceGetSupportedEventTypes", device, &events) : NOT_SUPPORTED;
  events &= wanted_events;
  if (result == SUCCESS && events) {
    result = call("nvmlDeviceRegisterEvents", device, events, event_set);
    set_spoiled |= result == UNKNOWN;
  }
  if (result != SUCCESS && result != NOT_SUPPORTED) return result;
  reading.events = result == SUCCESS ? events : 0;
  registered.push_back({device, *reading.uuid, *reading.events});
  return SUCCESS;
}

// Moves the registered cards to a new event set.
int EventSession::renew_set() {
  set_spoiled = false;
  call("nvmlEventSetFree", std::exchange(event_set, nullptr));
  int result = create_set();
  for (const Registered &card : registered)
    if (result == SUCCESS && card.events)
      result = call("nvmlDeviceRegisterEvents", card.device, card.events, event_set);
  return result;
}

// Any query may be unsupported, but each can tell that the card is gone.
static bool is_down(int result) { return result == GPU_IS_LOST || result == RESET_REQUIRED; }

int EventSession::read(Reading &reading) {
  void *device = nullptr;
  char text[TEXT_BYTES + 1] = "";
  int result = call("nvmlDeviceGetHandleByIndex_v2", reading.index, &device);
  if (result == SUCCESS) result = call("nvmlDeviceGetUUID", device, +text, unsigned{TEXT_BYTES});
  if (result != SUCCESS) return result;
  reading.uuid = text;
  if (call("nvmlDeviceGetName", device, +text, unsigned{TEXT_BYTES}) == SUCCESS) reading.name = text;

  // Registering comes first: a fault then shows either as an event or in the recovery action.
  int subscribed = wanted_events ? subscribe(device, reading) : SUCCESS;
  reading.failure = failure_of(subscribed);

  FieldValue action{};
  action.field = FIELD_RECOVERY_ACTION;
  result = call("nvmlDeviceGetFieldValues", device, 1, &action);
  if (result == SUCCESS) result = action.result;
  if (is_down(result)) return result;
  if (result == SUCCESS) reading.recovery_action = static_cast<uint32_t>(action.value);

  int persistent = 0;
  if (is_down(result = call("nvmlDeviceGetPersistenceMode", device, &persistent))) return result;
  reading.persistent = persistent;

  unsigned long long energy = 0;
  if (is_down(result = call("nvmlDeviceGetTotalEnergyConsumption", device, &energy))) return result;
  if (result == SUCCESS) reading.energy_millijoules = energy;
  return SUCCESS;
}

Answer EventSession::inspect(const std::vector<unsigned> &skip) {
  Answer answer;
  unsigned count = 0;
  if ((answer.failure = failure_of(call("nvmlDeviceGetCount_v2", &count)))) return answer;
  for (unsigned index = 0; index < count; index++) {
    Reading &reading = answer.readings.emplace_back();
    reading.index = index;
    if (std::count(skip.begin(), skip.end(), index)) continue;
    if (int result = read(reading)) reading.failure = failure_of(result);
    if (set_spoiled && (answer.failure = failure_of(renew_set()))) break;
  }
  return answer;
}

std::optional<std::string> EventSession::uuid_of(void *device) {
  for (const Registered &card : registered)
    if (card.device == device) return card.uuid;
  char text[TEXT_BYTES + 1] = "";
  if (call("nvmlDeviceGetUUID", device, +text, unsigned{TEXT_BYTES}) != SUCCESS) return std::nullopt;
  return text;
}

Answer EventSession::wait(unsigned timeout_ms, unsigned most) {
  Answer answer;
  while (answer.events.size() < most) {
    EventData event{};
    int result = call("nvmlEventSetWait_v2", event_set, &event, answer.events.empty() ? timeout_ms : 0u);
    if (result == TIMEOUT || (answer.failure = failure_of(result))) break;
    answer.events.push_back({uuid_of(event.device), event.type, event.data});
  }
  return answer;
}

Answer EventSession::close() {
  if (event_set) call("nvmlEventSetFree", event_set);
  if (initialised) call("nvmlShutdown");
  return {};
}

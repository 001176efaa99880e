// The machine's cards, by NVML's own figures.
#include "addon/addon.h"
#include "addon/nvml.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

using namespace nvml_abi;

struct Card {
  unsigned index;
  char uuid[TEXT_BYTES], name[TEXT_BYTES];
  std::optional<Memory> memory;
};

struct Listing {
  std::vector<Card> cards;
  std::optional<NvmlFailure> failure;
};

// A card that is lost, or that this container may not open, is left out.
static void add_card(const Nvml &nvml, unsigned index, std::vector<Card> &cards) {
  void *device;
  Card card{index, "", "", {}};
  if (nvml.call("nvmlDeviceGetHandleByIndex_v2", index, &device) != SUCCESS ||
      nvml.call("nvmlDeviceGetUUID", device, +card.uuid, unsigned{TEXT_BYTES}) != SUCCESS)
    return;
  nvml.call("nvmlDeviceGetName", device, +card.name, unsigned{TEXT_BYTES});
  Memory memory;
  if (nvml.call("nvmlDeviceGetMemoryInfo", device, &memory) == SUCCESS) card.memory = memory;
  cards.push_back(card);
}

static Listing ask_nvml(const std::string &library) {
  const Nvml nvml(library);
  if (nvml.load_failure) return {{}, nvml.load_failure};
  if (auto failure = nvml.failure("nvmlInit_v2", nvml.call("nvmlInit_v2"))) return {{}, failure};
  unsigned count = 0;
  Listing listing{{}, nvml.failure("nvmlDeviceGetCount_v2", nvml.call("nvmlDeviceGetCount_v2", &count))};
  for (unsigned index = 0; !listing.failure && index < count; index++) add_card(nvml, index, listing.cards);
  nvml.call("nvmlShutdown"); // an open handle would block a reset of the card
  return listing;
}

// A call that hangs can't be interrupted, so it is made on a thread that can be left behind. While one is, no other is
// started.
static std::optional<Listing> ask_within(Napi::Env env, const std::string &library, std::chrono::milliseconds timeout) {
  struct Question {
    std::mutex mutex;
    std::condition_variable answered;
    std::optional<Listing> answer;
    bool abandoned = false;
  };
  static std::atomic<unsigned> stuck;
  if (stuck) return {};

  auto question = std::make_shared<Question>();
  start_thread(env, [question, library] {
    Listing listing = ask_nvml(library);
    std::lock_guard<std::mutex> lock(question->mutex);
    question->answer = std::move(listing);
    if (question->abandoned) stuck--;
    question->answered.notify_one();
  });

  std::unique_lock<std::mutex> lock(question->mutex);
  question->abandoned = !question->answered.wait_for(lock, timeout, [&] { return question->answer.has_value(); });
  if (question->abandoned) stuck++;
  return question->answer;
}

static Napi::Value to_js(Napi::Env env, const Card &card) {
  auto bytes = [&](auto field) { return card.memory ? to_js(env, (*card.memory).*field) : env.Null(); };
  return Fields(env)
      .add("index", card.index)
      .add("uuid", card.uuid)
      .add("name", card.name)
      .add("totalBytes", bytes(&Memory::total))
      .add("usedBytes", bytes(&Memory::used))
      .add("freeBytes", bytes(&Memory::free))
      .object();
}

static Napi::Value list_cards(Call call) {
  Napi::Env env = call.Env();
  std::chrono::milliseconds timeout(call[1].ToNumber().Uint32Value());
  std::optional<Listing> listing = ask_within(env, c_string(call[0]), timeout);
  return listing ? Fields(env).add("cards", listing->cards).add("failure", listing->failure).object() : env.Null();
}

static Napi::Value can_load(Call call) { return to_js(call.Env(), !Nvml(c_string(call[0])).load_failure); }

void export_cards(Napi::Env env, Napi::Object exports) {
  exports["listCards"] = Napi::Function::New<list_cards>(env);
  exports["canLoad"] = Napi::Function::New<can_load>(env);
}

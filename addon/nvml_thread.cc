// NVML for JavaScript. Its calls run on detached threads, not libuv's: Node can't exit while one of those is stuck.
#include "addon/addon.h"
#include "addon/nvml.h"

#include <condition_variable>
#include <csignal>
#include <deque>
#include <dlfcn.h>
#include <functional>
#include <future>
#include <mutex>
#include <sys/klog.h>
#include <sys/prctl.h>
#include <thread>
#include <unistd.h>

static Napi::Value to_js(Napi::Env env, const NvmlFailure &failure) {
  return Fields(env).add("call", failure.call).add("code", failure.code).add("message", failure.message).object();
}

static Napi::Value to_js(Napi::Env env, const nvmlProcessInfo_v1_t &process) {
  Napi::Value used = process.usedGpuMemory == nvml_abi::NOT_AVAILABLE ? env.Null() : to_js(env, process.usedGpuMemory);
  return Fields(env).add("pid", process.pid).add("usedBytes", used).object();
}

static Napi::Value to_js(Napi::Env env, const nvmlProcessUtilizationSample_t &sample) {
  return Fields(env).add("pid", sample.pid).add("busyPercent", sample.smUtil).object();
}

static Napi::Value to_js(Napi::Env env, const Reading &reading) {
  auto bytes = [&](auto field) { return reading.memory ? to_js(env, (*reading.memory).*field) : env.Undefined(); };
  return Fields(env)
      .add("index", reading.index)
      .add("uuid", reading.uuid)
      .add("name", reading.name)
      .add("totalBytes", bytes(&nvmlMemory_t::total))
      .add("usedBytes", bytes(&nvmlMemory_t::used))
      .add("freeBytes", bytes(&nvmlMemory_t::free))
      .add("processes", reading.processes)
      .add("samples", reading.samples)
      .add("busyPercent", reading.busy_percent)
      .add("events", reading.events)
      .add("driverBytes", reading.driver_bytes)
      .add("recoveryAction", reading.recovery_action)
      .add("energyMillijoules", reading.energy_millijoules)
      .add("uncorrectedErrors", reading.uncorrected_errors)
      .add("busId", reading.bus_id)
      .add("persistent", reading.persistent)
      .add("failure", reading.failure)
      .object();
}

static Napi::Value to_js(Napi::Env env, const NvmlEvent &event) {
  return Fields(env).add("uuid", event.uuid).add("type", event.type).add("data", event.data).object();
}

static Napi::Value to_js(Napi::Env env, const Answer &answer) {
  return Fields(env)
      .add("readings", answer.readings)
      .add("events", answer.events)
      .add("failure", answer.failure)
      .object();
}

static NvmlLibrary library_from_js(Napi::Value value) {
  Napi::Object library = value.As<Napi::Object>();
  return {c_string(library["path"]), c_string(library["simulatorState"])};
}

static void start_thread(Napi::Env env, const std::function<void()> &work) {
  try {
    std::thread(work).detach();
  } catch (const std::system_error &error) {
    throw coded_error(env, "FAILED", std::string("cannot start a thread: ") + error.what());
  }
}

// A call that hangs can't be interrupted, so its thread is left behind. Until that ends, no other is started.
static Napi::Value list_cards(Call call) {
  thread_local std::future<Answer> pending;
  auto ends_within = [](unsigned ms) {
    return pending.wait_for(std::chrono::milliseconds(ms)) == std::future_status::ready;
  };
  if (pending.valid() && !ends_within(0)) return call.Env().Null();

  auto answered = std::make_shared<std::promise<Answer>>();
  pending = answered->get_future();
  start_thread(call.Env(),
               [answered, library = library_from_js(call[0]), with_processes = call[2].ToBoolean().Value()] {
                 Nvml nvml;
                 Answer answer = nvml.open(library, 0);
                 if (!answer.failure) answer = nvml.inspect({}, with_processes);
                 nvml.close(); // an open handle would block a reset of the card
                 answered->set_value(answer);
               });
  return ends_within(call[1].ToNumber()) ? to_js(call.Env(), pending.get()) : call.Env().Null();
}

static Napi::Value can_load(Call call) {
  return to_js(call.Env(), dlopen(c_string(call[0]).c_str(), RTLD_LAZY | RTLD_NODELETE) != nullptr);
}

// The kernel sends no signal for a parent that has died already.
static void end_with_parent(Call call) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != call[0].ToNumber().Int32Value()) raise(SIGKILL);
}

static Napi::Value kernel_log_tail(Call call) {
  constexpr int SYSLOG_ACTION_READ_ALL = 3; // it takes nothing from the log's other readers
  std::string text(call[0].ToNumber().Uint32Value(), '\0');
  int length = klogctl(SYSLOG_ACTION_READ_ALL, text.data(), static_cast<int>(text.size()));
  return length < 0 ? call.Env().Null() : Napi::String::New(call.Env(), text.data(), length);
}

namespace {

struct Request {
  std::function<Answer(Nvml &)> work;
  Napi::Promise::Deferred promise;
  bool last;
};

// Shared by the thread and its JavaScript object, either of which may outlive the other.
struct Channel {
  Nvml nvml;
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Request> requests;
  Napi::ThreadSafeFunction to_node;
  bool gone = false; // Node has stopped, and `to_node` must not be touched

  template <typename Change> void change(Change apply) {
    std::lock_guard lock(mutex);
    apply();
    changed.notify_one();
  }

  void serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      changed.wait(lock, [this] { return gone || !requests.empty(); });
      if (gone) return;
      Request request = std::move(requests.front());
      requests.pop_front();
      lock.unlock();
      Answer answer = request.work(nvml);
      lock.lock();
      auto resolve = [answer, promise = request.promise](Napi::Env env, Napi::Function) {
        promise.Resolve(to_js(env, answer));
      };
      if (gone || to_node.NonBlockingCall(resolve) != napi_ok) return;
      if (request.last) break;
    }
    to_node.Release();
  }
};

class NvmlSession : public Napi::ObjectWrap<NvmlSession> {
public:
  explicit NvmlSession(Call call)
      : ObjectWrap(call), library(library_from_js(call[0])), event_types(call[1].ToNumber()) {
    auto finalise = [shared = channel](Napi::Env) { shared->change([&] { shared->gone = true; }); };
    channel->to_node = Napi::ThreadSafeFunction::New(call.Env(), Napi::Function(), "NVML", 0, 1, finalise);
    channel->to_node.Unref(call.Env());
    try {
      start_thread(call.Env(), [shared = channel] { shared->serve(); });
    } catch (const Napi::Error &) {
      channel->to_node.Release();
      throw;
    }
  }

  static Napi::Function define(Napi::Env env) {
    return DefineClass(env, "NvmlSession",
                       {InstanceMethod<&NvmlSession::open>("open"), InstanceMethod<&NvmlSession::inspect>("inspect"),
                        InstanceMethod<&NvmlSession::wait>("wait"), InstanceMethod<&NvmlSession::close>("close"),
                        InstanceMethod<&NvmlSession::current_call>("currentCall")});
  }

private:
  Napi::Value post(const std::function<Answer(Nvml &)> &work, bool last = false) {
    Napi::Promise::Deferred promise(Env());
    channel->change([&] { channel->requests.push_back({work, promise, last}); });
    return promise.Promise();
  }

  Napi::Value open(Call) {
    return post([library = library, types = event_types](Nvml &nvml) { return nvml.open(library, types); });
  }

  Napi::Value inspect(Call call) {
    std::vector<unsigned> skip;
    for (Napi::Value index : items(call[0])) skip.push_back(index.ToNumber());
    bool with_processes = call[1].ToBoolean();
    return post([=](Nvml &nvml) { return nvml.inspect(skip, with_processes); });
  }

  Napi::Value wait(Call call) {
    unsigned timeout_ms = call[0].ToNumber(), most = call[1].ToNumber();
    return post([=](Nvml &nvml) { return nvml.wait(timeout_ms, most); });
  }

  Napi::Value close(Call) { return post(&Nvml::close, true); }

  Napi::Value current_call(Call call) { return to_js(call.Env(), channel->nvml.current_call.load()); }

  NvmlLibrary library;
  unsigned event_types;
  std::shared_ptr<Channel> channel = std::make_shared<Channel>();
};

} // namespace

void export_nvml(Napi::Env env, Napi::Object exports) {
  exports["listCards"] = Napi::Function::New<list_cards>(env);
  exports["canLoad"] = Napi::Function::New<can_load>(env);
  exports["endWithParent"] = Napi::Function::New<end_with_parent>(env);
  exports["kernelLogTail"] = Napi::Function::New<kernel_log_tail>(env);
  exports["NvmlSession"] = NvmlSession::define(env);
}

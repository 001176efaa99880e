// NvmlSession: an EventSession on a thread of its own, with a promise for each request.
#include "addon/addon.h"
#include "addon/events_session.h"

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

Napi::Value to_js(Napi::Env env, const NvmlFailure &failure) {
  return Fields(env).add("call", failure.call).add("code", failure.code).add("message", failure.message).object();
}

static Napi::Value to_js(Napi::Env env, const Reading &reading) {
  return Fields(env)
      .add("index", reading.index)
      .add("uuid", reading.uuid)
      .add("name", reading.name)
      .add("events", reading.events)
      .add("recoveryAction", reading.recovery_action)
      .add("energyMillijoules", reading.energy_millijoules)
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

namespace {

struct Request {
  std::function<Answer(EventSession &)> work;
  Napi::Promise::Deferred promise;
  bool last;
};

// Shared by the thread and its JavaScript object, either of which may outlive the other.
struct Channel {
  EventSession session;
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
      Answer answer = request.work(session);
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
  explicit NvmlSession(Call call) : ObjectWrap(call), library(c_string(call[0])), event_types(call[1].ToNumber()) {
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
  Napi::Value post(const std::function<Answer(EventSession &)> &work, bool last = false) {
    Napi::Promise::Deferred promise(Env());
    channel->change([&] { channel->requests.push_back({work, promise, last}); });
    return promise.Promise();
  }

  Napi::Value open(Call call) {
    bool attach = call[0].ToBoolean();
    return post([attach, library = library, types = event_types](EventSession &session) {
      return session.open(library, attach, types);
    });
  }

  Napi::Value inspect(Call call) {
    std::vector<unsigned> skip;
    for (Napi::Value index : items(call[0])) skip.push_back(index.ToNumber());
    return post([skip](EventSession &session) { return session.inspect(skip); });
  }

  Napi::Value wait(Call call) {
    unsigned timeout_ms = call[0].ToNumber(), most = call[1].ToNumber();
    return post([=](EventSession &session) { return session.wait(timeout_ms, most); });
  }

  Napi::Value close(Call) { return post(&EventSession::close, true); }

  Napi::Value current_call(Call call) { return to_js(call.Env(), channel->session.current_call.load()); }

  std::string library;
  unsigned event_types;
  std::shared_ptr<Channel> channel = std::make_shared<Channel>();
};

} // namespace

void export_events(Napi::Env env, Napi::Object exports) { exports["NvmlSession"] = NvmlSession::define(env); }

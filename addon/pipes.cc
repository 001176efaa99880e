// What the queue's leader needs of named pipes, and Node does not offer.
#include "addon/addon.h"

#include <poll.h>
#include <sys/ioctl.h>

static Napi::Value wait_for_pipes(Call call) {
  std::vector<pollfd> pipes{{call[0].ToNumber(), POLLIN, 0}};
  for (Napi::Value writer : items(call[1])) pipes.push_back({writer.ToNumber(), 0, 0});
  return to_js(call.Env(), poll(pipes.data(), pipes.size(), call[2].ToNumber()) > 0);
}

static Napi::Value unread_bytes(Call call) {
  int bytes = 0;
  ioctl(call[0].ToNumber(), FIONREAD, &bytes);
  return to_js(call.Env(), bytes);
}

void export_pipes(Napi::Env env, Napi::Object exports) {
  exports["waitForPipes"] = Napi::Function::New<wait_for_pipes>(env);
  exports["unreadBytes"] = Napi::Function::New<unread_bytes>(env);
}

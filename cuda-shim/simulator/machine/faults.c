// Injected faults, which every exported function consults while there are any.
#include "state.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

static bool matches(const char *pattern, const char *call) {
  size_t length = strcspn(pattern, "*");
  return !strncmp(pattern, call, length) && (pattern[length] == '*' || !call[length] || call[length] == '_');
}

static void hang(uint32_t clearings) {
  for (;;) {
    uint32_t changes = machine->changes;
    if (machine->fault_clearings != clearings) return;
    machine_await_change(changes, 60000 * MS);
  }
}

void fault_apply(struct fault *fault) {
  uint32_t clearings = machine->fault_clearings;
  uint64_t action = fault->ready ? fault->action : ACTION_COUNT, delay_ms = fault->delay_ms;
  fault->applied++;
  sleep_ns(delay_ms * MS);
  if (action == ACTION_STOP) raise(SIGSTOP);
  if (action == ACTION_HANG) hang(clearings);
  if (action != ACTION_KILL) return;
  raise(SIGKILL);
  _exit(128 + SIGKILL); // a PID namespace's first process ignores its own signal
}

int faults_before(const char *call, struct fault **after) {
  int code = 0;
  for (unsigned index = 0; index < min64(machine->fault_count, FAULTS); index++) {
    struct fault *fault = &machine->faults[index];
    if (!fault->ready || !matches(fault->call, call) || (fault->pid && fault->pid != (uint64_t)getpid())) continue;
    uint64_t number = ++fault->seen;
    if (number < fault->nth || (fault->times && number - fault->nth >= fault->times)) continue;
    if (!code) code = fault->code;
    if (fault->after) *after = fault;
    if (!fault->after) fault_apply(fault);
  }
  return code;
}

// Staying as a command's parent without being noticed.
#pragma once

#include <signal.h>

#define WITNESS_NAME "vgpu-witness"

// In the parent, from the fork until the command has ended; otherwise zero.
extern struct supervised { pid_t command, witness; } supervised;

// Forks. In the child, which has the caller's signal mask, returns -1. In the parent, passes on the signals that were
// meant for the child, and returns its wait status once it has ended, with every signal blocked. It calls
// `attend` before the fork, twice a second while it waits, and at the end.
int supervise_child(void (*attend)(const char *), const char *argument);

sigset_t signal_set_of(int number);

// Ends this process in the way that a wait status describes.
_Noreturn void end_like(int status);

// Reports errno and exits as env does when it fails itself.
_Noreturn void give_up(const char *what);

// The line that `run` ends with after a refusal.
//
// The shim writes each refusal's text, with its terminator, to the file that VGPU_LAST_REFUSAL names. A run inside
// another names a file of its own, so only the innermost tells of a refusal. The command runs all the same if any of
// this fails.
#pragma once

#include <stdbool.h>

// Makes the file, empty. False if that fails.
bool closing_line_make_file(const char *path);

// Makes the file, and leaves a detached process that prints the line and removes the file once this process has ended.
// False if there can be no such process, or if it would become a child of this one. `argv` is main's.
bool closing_line_watch(const char *path, char **argv);

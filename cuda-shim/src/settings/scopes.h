// Scopes: the settings that place a process, and those that placed its ancestors.
//
// A child that is given other limits, or another group, must stay inside its parent's groups. So the parent's settings
// go on as one more *outer scope*: VGPU_OUTER counts them, and VGPU_OUTER1_NAME is NAME as the first of them had it.
// All of this is async-signal-safe.
#pragma once

#include "base/base.h"

unsigned scopes_outer_count(char *const *environment);

// Fills `settings` with the KEY=VALUE strings of a scope, and NULL. Outer scopes count from one, and the process's own
// comes after them. There must be room for all of `environment`.
void scope_read(char *const *environment, unsigned number, char **settings);

// Whether a child with the environment `theirs` would get out of the groups or limits that `ours` give. A setting that
// it lacks is taken to come back.
bool scope_is_left(char *const *ours, char *const *theirs);

// The variables that keep a child inside the scope of `ours`: their count, and the bytes of their text.
size_t scope_kept_count(char *const *ours, size_t *text_bytes);

// Writes them. The first is VGPU_OUTER, which replaces any that the child has.
void scope_keep(char *const *ours, char **entries, char *text);

// The shim's settings and ledger code, for TypeScript. That code's headers are C that C++ can't read, so the calls
// over it are C too: each takes lists of strings, and writes its result as JSON, which V8 also builds objects from
// several times faster than from N-API calls.
#pragma once

#include "base/base.h"

#include <stdio.h>

typedef char *const *strings; // ends with NULL

// On failure the problem says why. lib/core/addon/bridge.ts documents the arguments and results.
typedef bool bridge_call(const strings *arguments, FILE *json, struct problem *problem);

bridge_call bridge_parse_memory, bridge_parse_compute, bridge_parse_uuid, bridge_memory_bytes;
bridge_call bridge_environment_limits, bridge_file_limits, bridge_save_limits, bridge_control_disabled;
bridge_call bridge_find_group, bridge_make_folder, bridge_get_limits, bridge_set_limits, bridge_pin_limits;
bridge_call bridge_read_group, bridge_list_ledgers;

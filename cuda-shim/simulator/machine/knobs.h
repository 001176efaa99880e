// Every knob: its name in simctl, its field, its default, and the values that it takes, as in simctl's `struct key`.
#pragma once

#define MACHINE_KNOBS(KNOB)                                                                                            \
  KNOB("contextBytes", context_bytes, 300 * MIB, .most = MAX_CARD_BYTES)                                               \
  KNOB("contextMs", context_ms, 0, .most = UINT32_MAX)                                                                 \
  KNOB("releaseMs", release_ms, 0, .most = UINT32_MAX)                                                                 \
  KNOB("moduleBytes", module_bytes, 0, .most = MAX_CARD_BYTES)                                                         \
  KNOB("cudaVersion", cuda_version, 13020, .most = INT32_MAX)                                                          \
  KNOB("sliceUs", slice_us, 2000, .most = UINT32_MAX)                                                                  \
  KNOB("nvml", nvml, NVML_OK, .words = "ok|failing|notLoaded|hung")                                                    \
  KNOB("nvmlPids", nvml_pids, PIDS_OWN, .words = "own|host|none|zero|sandbox|mps")                                     \
  KNOB("nvmlMemory", nvml_memory, true, .words = "false|true")                                                         \
  KNOB("nvmlLatencyUs", nvml_latency_us, 0, .most = UINT32_MAX)                                                        \
  KNOB("eventWait", event_wait, WAIT_OK, .words = "ok|fails|timesOut")                                                 \
  KNOB("pageBytes", page_bytes, 2 * MIB, .least = MIN_PAGE_BYTES, .most = 64 * MIB, .power_of_two = true)              \
  KNOB("smallBytes", small_bytes, MIB, .most = 64 * MIB)                                                               \
  KNOB("grainBytes", grain_bytes, 512, .least = 16, .most = 64 * KIB, .power_of_two = true)                            \
  KNOB("pitchBytes", pitch_bytes, 512, .least = 1, .most = 64 * KIB, .power_of_two = true)                             \
  KNOB("poolStepBytes", pool_step_bytes, 32 * MIB, .least = MIN_PAGE_BYTES, .most = GIB)                               \
  KNOB("graphStepBytes", graph_step_bytes, 32 * MIB, .least = MIN_PAGE_BYTES, .most = GIB)                             \
  KNOB("arrayRowBytes", array_row_bytes, 512, .least = 1, .most = 64 * KIB)                                            \
  KNOB("arrayRows", array_rows, 8, .least = 1, .most = 4096)                                                           \
  KNOB("arraySizeBytes", array_size_bytes, 1, .least = 1, .most = 64 * MIB)                                            \
  KNOB("mappingSize", mapping_size, true, .words = "false|true")                                                       \
  KNOB("addressReuse", address_reuse, true, .words = "false|true")                                                     \
  KNOB("managedResident", managed_resident, RESIDENT_AT_START, .words = "start|touch")                                 \
  KNOB("streamContextInCapture", stream_context_in_capture, true, .words = "false|true")                               \
  KNOB("streamDeviceInCapture", stream_device_in_capture, true, .words = "false|true")                                 \
  KNOB("poolQueryInCapture", pool_query_in_capture, false, .words = "false|true")                                      \
  KNOB("cardExtraBytes", card_extra_bytes, 0, .most = MAX_CARD_BYTES)                                                  \
  KNOB("processExtraBytes", process_extra_bytes, 0, .most = MAX_CARD_BYTES)                                            \
  KNOB("sharedOwner", shared_owner, OWNER_IMPORTER, .words = "importer|nobody")                                        \
  KNOB("descriptorLocks", descriptor_locks, true, .words = "false|true")                                               \
  KNOB("nvmlManaged", nvml_managed, false, .words = "false|true")                                                      \
  KNOB("nvmlListUs", nvml_list_us, 0, .most = UINT32_MAX)                                                              \
  KNOB("sandboxPid", sandbox_pid, 1, .most = INT32_MAX)                                                                \
  KNOB("lazyLoading", lazy_loading, false, .words = "false|true")                                                      \
  KNOB("firstLaunchBytes", first_launch_bytes, 0, .most = MAX_CARD_BYTES)                                              \
  KNOB("checkpoint", checkpoint, false, .words = "false|true")

#define CARD_KNOBS(KNOB)                                                                                               \
  KNOB("neighbourBytes", neighbour_bytes, 0, .most = MAX_CARD_BYTES)                                                   \
  KNOB("reservedBytes", reserved_bytes, 0, .most = MAX_CARD_BYTES)                                                     \
  KNOB("presence", presence, PRESENT, .words = "ok|lost|vanished")                                                     \
  KNOB("events", events, true, .words = "false|true")                                                                  \
  KNOB("ecc", ecc, true, .words = "false|true")                                                                        \
  KNOB("utilization", utilization, true, .words = "false|true")                                                        \
  KNOB("floodXid", flood_xid, 0, .most = UINT32_MAX)                                                                   \
  KNOB("recoveryAction", recovery_action, 0, .words = "none|reset|reboot|drainP2p|drainAndReset|unsupported")          \
  KNOB("nvmlTotalBytes", nvml_total_bytes, 0, .most = MAX_CARD_BYTES)                                                  \
  KNOB("energyRestarts", energy_restarts, true, .words = "false|true")

// The part of nvml.h that the addon needs.
#pragma once

namespace nvml_abi {

enum {
  SUCCESS = 0,
  NOT_SUPPORTED = 3,
  NOT_FOUND = 6,
  INSUFFICIENT_SIZE = 7,
  TIMEOUT = 10,
  LIBRARY_NOT_FOUND = 12,
  FUNCTION_NOT_FOUND = 13
};
enum { GPU_IS_LOST = 15, RESET_REQUIRED = 16, UNKNOWN = 999 };
enum { ECC_UNCORRECTED = 1, ECC_VOLATILE = 0 };
enum : unsigned { FIELD_RECOVERY_ACTION = 230, TEXT_BYTES = 96 };

struct Memory {
  unsigned long long total, free, used;
};

// Of the process lists that have no version in their names, which every driver has.
struct ProcessInfo {
  unsigned pid;
  unsigned long long bytes;
};

struct Utilisation {
  unsigned busy_percent, memory_percent;
};

struct ProcessSample {
  unsigned pid;
  unsigned long long time_us;
  unsigned busy_percent, memory_percent, encoder_percent, decoder_percent;
};

constexpr unsigned long long NOT_AVAILABLE = -1;

struct MemoryV2 {
  unsigned version = sizeof(MemoryV2) | 2 << 24;
  unsigned long long total, reserved, free, used;
};

struct PciInfo {
  char legacy_text[16];
  unsigned domain, bus, device, device_id, subsystem_id;
  char text[32];
};

struct EventData {
  void *device;
  unsigned long long type, data;
  unsigned gpu_instance, compute_instance;
};

struct FieldValue {
  unsigned field, scope;
  long long timestamp, latency_us;
  int value_type, result;
  unsigned long long value; // a union; the recovery action fits its low 32 bits
};

} // namespace nvml_abi

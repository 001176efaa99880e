// The part of nvml.h that the addon needs beside abi/nvml.h.
#pragma once

namespace nvml_abi {

enum { ECC_UNCORRECTED = 1, ECC_VOLATILE = 0 };
enum : unsigned { FIELD_RECOVERY_ACTION = 230, TEXT_BYTES = 96 };

constexpr unsigned long long NOT_AVAILABLE = -1;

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

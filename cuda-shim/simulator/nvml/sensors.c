// Sensors that a simulated card lacks. Monitors such as nvtop won't start unless the library exports them.
#include "library.h"

#define UNSUPPORTED(name, ...)                                                                                         \
  NVML(name, nvmlDevice_t device, __VA_ARGS__) {                                                                       \
    ENTER_DEVICE(value);                                                                                               \
    return NVML_ERROR_NOT_SUPPORTED;                                                                                   \
  }

UNSUPPORTED(nvmlDeviceGetClockInfo, nvmlClockType_t type, unsigned *value)
UNSUPPORTED(nvmlDeviceGetMaxClockInfo, nvmlClockType_t type, unsigned *value)
UNSUPPORTED(nvmlDeviceGetCurrPcieLinkGeneration, unsigned *value)
UNSUPPORTED(nvmlDeviceGetMaxPcieLinkGeneration, unsigned *value)
UNSUPPORTED(nvmlDeviceGetCurrPcieLinkWidth, unsigned *value)
UNSUPPORTED(nvmlDeviceGetMaxPcieLinkWidth, unsigned *value)
UNSUPPORTED(nvmlDeviceGetPcieThroughput, nvmlPcieUtilCounter_t counter, unsigned *value)
UNSUPPORTED(nvmlDeviceGetEncoderUtilization, unsigned *value, unsigned *period_us)
UNSUPPORTED(nvmlDeviceGetDecoderUtilization, unsigned *value, unsigned *period_us)
UNSUPPORTED(nvmlDeviceGetFanSpeed, unsigned *value)
UNSUPPORTED(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t sensor, unsigned *value)
UNSUPPORTED(nvmlDeviceGetTemperatureThreshold, nvmlTemperatureThresholds_t threshold, unsigned *value)
UNSUPPORTED(nvmlDeviceGetPowerUsage, unsigned *value)
UNSUPPORTED(nvmlDeviceGetEnforcedPowerLimit, unsigned *value)

// The part of NVML that is simulated. With VENDOR_HEADERS, the tests compile against NVIDIA's declarations instead.
#pragma once

#ifdef VENDOR_HEADERS
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>
#else

typedef unsigned nvmlReturn_t, nvmlEnableState_t, nvmlMemoryErrorType_t, nvmlEccCounterType_t;
typedef unsigned nvmlClockType_t, nvmlPcieUtilCounter_t, nvmlTemperatureSensors_t, nvmlTemperatureThresholds_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct nvmlEventSet_st *nvmlEventSet_t;

enum {
  NVML_INIT_FLAG_NO_ATTACH = 2,
};

enum {
#define RESULT(name, code, description) name = code,
#include "results.def"
  NVML_ERROR_UNKNOWN = 999,
  NVML_FEATURE_ENABLED = 1,
  NVML_AGGREGATE_ECC = 1,
  NVML_VALUE_TYPE_UNSIGNED_INT = 1,
  NVML_VALUE_NOT_AVAILABLE = -1,
  NVML_FI_DEV_GET_GPU_RECOVERY_ACTION = 230,
  nvmlEventTypeSingleBitEccError = 0x1,
  nvmlEventTypeDoubleBitEccError = 0x2,
  nvmlEventTypeXidCriticalError = 0x8,
  nvmlMemory_v2 = 0x2000028,
  nvmlProcessDetailList_v1 = 0x1000018,
};

typedef struct {
  unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;

typedef struct {
  unsigned pid;
  unsigned long long usedGpuMemory;
} nvmlProcessInfo_v1_t;

typedef struct {
  unsigned pid;
  unsigned long long usedGpuMemory;
  unsigned gpuInstanceId, computeInstanceId;
} nvmlProcessInfo_v2_t;

typedef struct {
  unsigned pid;
  unsigned long long usedGpuMemory;
  unsigned gpuInstanceId, computeInstanceId;
  unsigned long long usedGpuCcProtectedMemory;
} nvmlProcessDetail_v1_t;

typedef struct {
  unsigned version, mode, numProcArrayEntries;
  nvmlProcessDetail_v1_t *procArray;
} nvmlProcessDetailList_t;

typedef struct {
  char busIdLegacy[16];
  unsigned domain, bus, device, pciDeviceId, pciSubSystemId;
  char busId[32];
} nvmlPciInfo_t;

typedef struct {
  unsigned gpu, memory;
} nvmlUtilization_t;

typedef struct {
  unsigned pid;
  unsigned long long timeStamp;
  unsigned smUtil, memUtil, encUtil, decUtil;
} nvmlProcessUtilizationSample_t;

typedef struct {
  nvmlDevice_t device;
  unsigned long long eventType, eventData;
  unsigned gpuInstanceId, computeInstanceId;
} nvmlEventData_t;

typedef union {
  unsigned uiVal;
  unsigned long long ullVal;
} nvmlValue_t;

typedef struct {
  unsigned fieldId, scopeId;
  long long timestamp, latencyUsec;
  unsigned valueType, nvmlReturn;
  nvmlValue_t value;
} nvmlFieldValue_t;

#endif

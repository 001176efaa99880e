// What a process sees of the machine, and of its limit.
#include <stdio.h>
#include <string.h>

#include "workloads/bench/bench.h"

void end_with_limit_check(void) {
  size_t limit_bytes = option("limit", 0), total_bytes = 0, free_bytes;
  MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
  address pointer;
  bool limited = total_bytes <= limit_bytes && cu.cuMemAlloc_v2(&pointer, limit_bytes + 2 * MiB) != 0;
  printf(",\"limited\":%d}\n", limited);
}

// Makes no context, so it takes nothing from the card.
void job_probe(void) {
  driver_open();
  int (*nvmlDeviceGetCount)(unsigned *) = nvml_function("nvmlDeviceGetCount_v2");
  int (*nvmlDeviceGetHandleByIndex)(unsigned, void **) = nvml_function("nvmlDeviceGetHandleByIndex_v2");
  int (*nvmlDeviceGetUUID)(void *, char *, unsigned) = nvml_function("nvmlDeviceGetUUID");
  int (*nvmlDeviceGetMemoryInfo)(void *, unsigned long long[3]) = nvml_function("nvmlDeviceGetMemoryInfo");
  int (*nvmlSystemGetDriverVersion)(char *, unsigned) = nvml_function("nvmlSystemGetDriverVersion");

  char first[41], uuid[96], name[256], driver[80];
  unsigned long long total_free_used[3];
  int cuda;
  MUST(nvmlDeviceGetMemoryInfo(nvml_first_device(first), total_free_used));
  MUST(nvmlSystemGetDriverVersion(driver, sizeof driver));
  MUST(cu.cuDeviceGetName(name, sizeof name, 0));
  MUST(cu.cuDriverGetVersion(&cuda));
  printf("{\"name\":\"%s\",\"driver\":\"%s\",\"cuda\":%d,\"totalBytes\":%llu,\"freeBytes\":%llu,\"uuids\":[", name,
         driver, cuda, total_free_used[0], total_free_used[1]);

  unsigned count, first_index = 0;
  MUST(nvmlDeviceGetCount(&count));
  for (unsigned index = 0; index < count; index++) {
    void *device;
    MUST(nvmlDeviceGetHandleByIndex(index, &device));
    MUST(nvmlDeviceGetUUID(device, uuid, sizeof uuid));
    printf("%s\"%s\"", index ? "," : "", uuid);
    if (!strcmp(uuid, first)) first_index = index;
  }
  printf("],\"index\":%u}\n", first_index);
}

// What a process sees of the machine, and of its limit.
#include "workloads/bench/bench.h"

void end_with_limit_check(void) {
  size_t limit_bytes = option("limit", 0), total_bytes = 0, free_bytes;
  MUST(cu.cuMemGetInfo_v2(&free_bytes, &total_bytes));
  CUdeviceptr pointer;
  bool limited = total_bytes <= limit_bytes && cu.cuMemAlloc_v2(&pointer, limit_bytes + 2 * MiB) != 0;
  printf(",\"limited\":%d}\n", limited);
}

nvmlDevice_t first_card(void) {
  CUuuid uuid;
  MUST(cu.cuDeviceGetUuid_v2(&uuid, 0));
  nvml_open(BY_DLSYM);
  return nvml_device(&uuid);
}

// Makes no context, so it takes nothing from the card.
void job_probe(void) {
  driver_open();
  nvmlMemory_t memory;
  char uuid[96], name[256], driver[80];
  int cuda;
  nvmlDevice_t card = first_card();
  MUST(cu.nvmlDeviceGetMemoryInfo(card, &memory));
  MUST(cu.nvmlSystemGetDriverVersion(driver, sizeof driver));
  MUST(cu.cuDeviceGetName(name, sizeof name, 0));
  MUST(cu.cuDriverGetVersion(&cuda));
  printf("{\"name\":\"%s\",\"driver\":\"%s\",\"cuda\":%d,\"totalBytes\":%llu,\"freeBytes\":%llu,\"uuids\":[", name,
         driver, cuda, memory.total, memory.free);

  unsigned count, first_index;
  MUST(cu.nvmlDeviceGetIndex(card, &first_index));
  MUST(cu.nvmlDeviceGetCount_v2(&count));
  for (unsigned index = 0; index < count; index++) {
    MUST(cu.nvmlDeviceGetHandleByIndex_v2(index, &card));
    MUST(cu.nvmlDeviceGetUUID(card, uuid, sizeof uuid));
    printf("%s\"%s\"", index ? "," : "", uuid);
  }
  printf("],\"index\":%u}\n", first_index);
}

// Heap sizes and budgets, as the one view gives them.
#include "hooks/vulkan/layer.h"

static uint64_t local_bytes(const VkMemoryHeap *heap) {
  return heap->flags & VK_MEMORY_HEAP_DEVICE_LOCAL_BIT ? heap->size : 0;
}

// The heap that is the card's memory. A smaller device-local heap is a window onto the same memory (the BAR).
uint32_t main_heap(const VkPhysicalDeviceMemoryProperties *memory) {
  uint32_t largest = 0;
  for (uint32_t i = 1; i < memory->memoryHeapCount; i++)
    if (local_bytes(&memory->memoryHeaps[i]) > local_bytes(&memory->memoryHeaps[largest])) largest = i;
  return largest;
}

// A driver without the extension leaves the structure as it was, and no legal budget is zero.
static uint64_t driver_free_bytes(const VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget, uint32_t heap) {
  return budget && budget->heapBudget[heap] ? minus(budget->heapBudget[heap], budget->heapUsage[heap]) : NO_FIGURE;
}

// The budget is the heap's size and stays put; whatever can't be had, whoever holds it, shows as usage. So usage never
// passes the budget, and the difference that applications go by is the view's free figure.
static void show_view(struct instance *instance, VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory,
                      VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget) {
  struct identity identity = identify(instance, physical);
  if (identity.status != JOIN_OK) return;
  uint32_t whole = main_heap(memory);
  struct view view =
      quota_view(identity.card, API_VULKAN, memory->memoryHeaps[whole].size, driver_free_bytes(budget, whole));
  if (!view.limited) return;

  for (uint32_t i = 0; i < memory->memoryHeapCount; i++) {
    VkMemoryHeap *heap = &memory->memoryHeaps[i];
    if (!local_bytes(heap)) continue;
    heap->size = min64(heap->size, view.total_bytes);
    uint64_t free_bytes = driver_free_bytes(budget, i);
    if (free_bytes == NO_FIGURE) continue;
    budget->heapBudget[i] = heap->size;
    budget->heapUsage[i] = minus(heap->size, min64(free_bytes, view.free_bytes));
  }
}

static void show_view_2(struct instance *instance, VkPhysicalDevice physical,
                        VkPhysicalDeviceMemoryProperties2 *memory) {
  show_view(instance, physical, &memory->memoryProperties,
            chain_find(memory->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT));
}

void layer_heaps(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties *memory) {
  struct instance *instance = registry_find(&vulkan_instances, physical);
  instance->heaps(physical, memory);
  show_view(instance, physical, memory, NULL);
}

void layer_heaps_2(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory) {
  struct instance *instance = registry_find(&vulkan_instances, physical);
  instance->heaps_2(physical, memory);
  show_view_2(instance, physical, memory);
}

void layer_heaps_2_khr(VkPhysicalDevice physical, VkPhysicalDeviceMemoryProperties2 *memory) {
  struct instance *instance = registry_find(&vulkan_instances, physical);
  instance->heaps_2_khr(physical, memory);
  show_view_2(instance, physical, memory);
}

// Heap sizes and budgets, as the one view gives them.
#include "hooks/vulkan/state.h"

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
static void show_view(struct physical *physical, VkPhysicalDeviceMemoryProperties *memory,
                      VkPhysicalDeviceMemoryBudgetPropertiesEXT *budget) {
  struct identity identity = identify(physical);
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

void vulkan_heaps(VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties *memory) {
  struct physical *physical = physical_of(handle);
  physical->instance->heaps(handle, memory);
  show_view(physical, memory, NULL);
}

void vulkan_heaps_2(VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties2 *memory) {
  struct physical *physical = physical_of(handle);
  physical->instance->heaps_2(handle, memory);
  show_view(physical, &memory->memoryProperties,
            chain_find(memory->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT));
}

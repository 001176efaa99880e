// A mark is a command buffer that writes a timestamp and copies it to the host's memory. Reading one then takes no
// call: vkGetQueryPoolResults may block, on some drivers until the whole device is idle, and until a query's reset has
// run it gives the result of its last use.
#include "hooks/vulkan/timer.h"
#include "base/clock.h"

#include <stdlib.h>

// What the card writes, in this order.
struct stamp {
  uint64_t ticks;
  uint32_t reached;
};

struct mark {
  VkCommandBuffer commands;
  struct stamp *stamp;
  // Of the launch that it last ended.
  const struct mark *start;
  uint64_t submitted_ns;
};

enum { SHEET_MARKS = 256 };

// Marks, with the queries and the page that they write to.
struct sheet {
  struct sheet *older;
  VkQueryPool queries;
  VkBuffer buffer;
  VkDeviceMemory memory;
  struct stamp *stamps;
  uint32_t used;
  struct mark marks[SHEET_MARKS];
};

struct queue_timer {
  struct pacer *pacer; // is never freed, so it goes on to another queue
  struct queue_timer *next_spare;
  uint64_t life; // of the process whose pacer it is
  struct queue *queue;
  VkCommandPool pool;
  struct sheet *sheet; // the newest
};

static struct queue_timer *spares; // under the process's lock

static enum mark_state query(void *owner, void *mark) {
  if (LOAD(&((struct queue_timer *)owner)->queue->device->lost)) return MARK_LOST;
  return LOAD(&((struct mark *)mark)->stamp->reached) ? MARK_REACHED : MARK_PENDING;
}

// A lost device may leave anything in memory, so a launch's length is held against the host's clock.
static bool elapsed(void *owner, void *from, void *to, int64_t *ns) {
  const struct queue *queue = ((struct queue_timer *)owner)->queue;
  const struct mark *first = from, *last = to;
  uint64_t ticks =
      (LOAD(&last->stamp->ticks) - LOAD(&first->stamp->ticks)) & UINT64_MAX >> (64 - queue->timestamp_bits);
  double between_ns = (int64_t)ticks * (double)queue->device->tick_ns;
  if (last->start == first && (between_ns < 0 || between_ns > 2.0 * (now_ns() - last->submitted_ns))) return false;
  *ns = between_ns;
  return true;
}

static const struct timer timestamp_timer = {.query = query, .elapsed = elapsed};

static struct queue_timer *new_timer(struct queue *queue) {
  uint64_t life = process_life();
  lock_take(quota_lock());
  struct queue_timer *timer = spares && spares->life == life ? spares : NULL;
  spares = timer ? timer->next_spare : NULL;
  lock_drop(quota_lock());
  if (!timer && !(timer = calloc(1, sizeof *timer))) return NULL;
  *timer = (struct queue_timer){.pacer = timer->pacer, .life = life, .queue = queue};
  return timer;
}

struct pacer *queue_pacer(struct queue *queue, uint32_t member) {
  struct queue_timer *timer = LOAD(&queue->timers[member]);
  if (LIKELY(timer)) return timer->pacer;
  lock_take(&queue->lock);
  if (!queue->timers[member] && (timer = new_timer(queue))) {
    if (pacing_attach(&timer->pacer, queue->device->members[member].card, &timestamp_timer, timer))
      STORE(&queue->timers[member], timer);
    else
      free(timer);
  }
  timer = queue->timers[member];
  lock_drop(&queue->lock);
  return timer ? timer->pacer : NULL;
}

// A call of the device's that gives a handle in `made`, which is left NULL if it fails.
#define MAKE(device, made, name, ...)                                                                                  \
  (DEVICE_FUNCTION(device, name)((device)->handle, __VA_ARGS__, made) == VK_SUCCESS || (*(made) = NULL, false))

// In the host's own heap, if there is one, so that it takes nothing from the card.
static bool give_memory(const struct device *device, struct sheet *sheet) {
  VkMemoryRequirements needs;
  DEVICE_FUNCTION(device, vkGetBufferMemoryRequirements)(device->handle, sheet->buffer, &needs);
  uint32_t types = needs.memoryTypeBits & device->coherent_types;
  if (!types) return false;
  VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size,
                               __builtin_ctz((types & ~device->local_types) ?: types)};
  return MAKE(device, &sheet->memory, vkAllocateMemory, &info, NULL) &&
         DEVICE_FUNCTION(device, vkBindBufferMemory)(device->handle, sheet->buffer, sheet->memory, 0) == VK_SUCCESS &&
         MAKE(device, (void **)&sheet->stamps, vkMapMemory, sheet->memory, 0, needs.size, 0);
}

static void destroy_sheet(const struct device *device, struct sheet *sheet) {
  DEVICE_FUNCTION(device, vkDestroyQueryPool)(device->handle, sheet->queries, NULL);
  DEVICE_FUNCTION(device, vkDestroyBuffer)(device->handle, sheet->buffer, NULL);
  device->free(device->handle, sheet->memory, NULL);
  free(sheet);
}

static bool add_sheet(struct queue_timer *timer) {
  const struct device *device = timer->queue->device;
  VkQueryPoolCreateInfo queries = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO, .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                   .queryCount = SHEET_MARKS};
  VkBufferCreateInfo buffer = {VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = SHEET_MARKS * sizeof(struct stamp),
                               .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  struct sheet *sheet = calloc(1, sizeof *sheet);
  if (!sheet) return false;
  if (!MAKE(device, &sheet->queries, vkCreateQueryPool, &queries, NULL) ||
      !MAKE(device, &sheet->buffer, vkCreateBuffer, &buffer, NULL) || !give_memory(device, sheet)) {
    destroy_sheet(device, sheet);
    return false;
  }
  sheet->older = timer->sheet;
  timer->sheet = sheet;
  return true;
}

static bool record(const struct device *device, VkCommandBuffer commands, const struct sheet *sheet, uint32_t index) {
  // The host sees a stamp a moment before its command buffer is complete, and may submit that again at once.
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                    .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  if (DEVICE_FUNCTION(device, vkBeginCommandBuffer)(commands, &begin) != VK_SUCCESS) return false;
  PFN_vkCmdPipelineBarrier barrier = DEVICE_FUNCTION(device, vkCmdPipelineBarrier);
  const uint32_t all = VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, copies = VK_PIPELINE_STAGE_TRANSFER_BIT;
  VkMemoryBarrier written = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, VK_ACCESS_TRANSFER_WRITE_BIT,
                             VK_ACCESS_TRANSFER_WRITE_BIT | VK_ACCESS_HOST_READ_BIT};
  VkDeviceSize at = index * sizeof(struct stamp);

  // A batch's semaphores hold back only the stages that it names. This makes the timestamp wait whichever they are.
  barrier(commands, all, all, 0, 0, NULL, 0, NULL, 0, NULL);
  DEVICE_FUNCTION(device, vkCmdResetQueryPool)(commands, sheet->queries, index, 1);
  DEVICE_FUNCTION(device, vkCmdWriteTimestamp)(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, sheet->queries, index);
  DEVICE_FUNCTION(device, vkCmdCopyQueryPoolResults)
  (commands, sheet->queries, index, 1, sheet->buffer, at, sizeof(struct stamp),
   VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  barrier(commands, copies, copies | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &written, 0, NULL, 0, NULL);
  DEVICE_FUNCTION(device, vkCmdFillBuffer)(commands, sheet->buffer, at + offsetof(struct stamp, reached), 4, true);
  barrier(commands, copies, copies | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &written, 0, NULL, 0, NULL);
  return DEVICE_FUNCTION(device, vkEndCommandBuffer)(commands) == VK_SUCCESS;
}

static struct mark *make_mark(struct queue_timer *timer) {
  const struct device *device = timer->queue->device;
  VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = timer->queue->family};
  if (!timer->pool && !MAKE(device, &timer->pool, vkCreateCommandPool, &pool, NULL)) return NULL;
  if ((!timer->sheet || timer->sheet->used == SHEET_MARKS) && !add_sheet(timer)) return NULL;

  struct sheet *sheet = timer->sheet;
  struct mark *mark = &sheet->marks[sheet->used];
  VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, .commandPool = timer->pool,
                                     .commandBufferCount = 1};
  if (!MAKE(device, &mark->commands, vkAllocateCommandBuffers, &one)) return NULL;
  // A layer below finds its records by an object's first word, which the loader sets only in those that it sees made.
  *(void **)mark->commands = *(void **)device->handle;
  if (!record(device, mark->commands, sheet, sheet->used)) return NULL;
  mark->stamp = &sheet->stamps[sheet->used++];
  return mark;
}

static bool prepare(struct queue_timer *timer, void **place, VkCommandBuffer *commands) {
  if (UNLIKELY(!*place)) {
    lock_take(&timer->queue->lock);
    *place = make_mark(timer);
    lock_drop(&timer->queue->lock);
  }
  struct mark *mark = *place;
  if (!mark) return false;
  STORE(&mark->stamp->reached, false);
  *commands = mark->commands;
  return true;
}

bool queue_timer_start(const struct launch *launch, VkCommandBuffer *start, VkCommandBuffer *end) {
  struct queue_timer *timer = launch->pacer->owner;
  if (!prepare(timer, &launch->timing->start, start) || !prepare(timer, &launch->timing->end, end)) return false;
  struct mark *last = launch->timing->end;
  last->start = launch->timing->start;
  last->submitted_ns = now_ns();
  return true;
}

void queue_timer_stop(struct queue_timer *timer) {
  pacing_pause();
  lock_take(quota_lock());
  pacer_forget(timer->pacer);
  lock_drop(quota_lock());
  pacing_resume();
}

void queue_timer_destroy(struct queue_timer *timer) {
  const struct device *device = timer->queue->device;
  // The application has waited for its own commands, perhaps by a means that does not cover the mark after them.
  if (timer->sheet) DEVICE_FUNCTION(device, vkQueueWaitIdle)(timer->queue->handle);
  queue_timer_stop(timer);
  if (timer->pool) DEVICE_FUNCTION(device, vkDestroyCommandPool)(device->handle, timer->pool, NULL);
  for (struct sheet *sheet = timer->sheet, *older; sheet; sheet = older) {
    older = sheet->older;
    destroy_sheet(device, sheet);
  }
  lock_take(quota_lock());
  timer->next_spare = spares;
  spares = timer;
  lock_drop(quota_lock());
}

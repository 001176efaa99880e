// Times the work of one queue on one card, with timestamps. Those of different queues can't be compared, so each has a
// pacer of its own.
#pragma once

#include "hooks/vulkan/state.h"
#include "pacing/pacing.h"

// NULL if the host is out of memory.
struct pacer *queue_pacer(struct queue *queue, uint32_t member);

// For a launch that has a timing: the command buffers to put before and after its work. False if they can't be made.
bool queue_timer_start(const struct launch *launch, VkCommandBuffer *start, VkCommandBuffer *end);

// Settles what is complete, and reads no mark again.
void queue_timer_stop(struct queue_timer *timer);

// The same once the queue is idle, and gives back all that the timer has of the device.
void queue_timer_destroy(struct queue_timer *timer);

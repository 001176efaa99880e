// What the files of the simulated NVML share.
#pragma once

#include "../machine/state.h"
#include "api.h"

#define NVML(name, ...) EXPORT nvmlReturn_t name(__VA_ARGS__)

// Both forms of a call whose versions behave alike.
#define TWICE(name, suffix, body, ...)                                                                                 \
  NVML(name, __VA_ARGS__) { body; }                                                                                    \
  NVML(name##suffix, __VA_ARGS__) { body; }

nvmlReturn_t library_ready(void);
nvmlReturn_t library_health(void);

#define ENTER()                                                                                                        \
  TRY(library_ready());                                                                                                \
  INJECT_FAULTS();                                                                                                     \
  TRY(library_health())

// Opens a call on `device` that writes to `output`, and declares `card`.
#define ENTER_DEVICE(output)                                                                                           \
  ENTER();                                                                                                             \
  unsigned card;                                                                                                       \
  TRY(card_of(device, &card));                                                                                         \
  if (!(output)) return NVML_ERROR_INVALID_ARGUMENT

// Stores an answer, or says that there is nowhere to put it.
#define ANSWER(output, value) ((output) ? (*(output) = (value), NVML_SUCCESS) : NVML_ERROR_INVALID_ARGUMENT)

unsigned card_count(void);
nvmlReturn_t card_of(nvmlDevice_t device, unsigned *card);
nvmlDevice_t handle_of(unsigned card);
nvmlReturn_t attach(unsigned card, nvmlDevice_t *device);
nvmlReturn_t copy_text(char *to, unsigned length, const char *text);
uint64_t wall_clock_us(void);

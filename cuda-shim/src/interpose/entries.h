// The address that a program gets for a hooked function. For the first copy of a library it is the hook itself. Any
// other copy has an entry of its own for each function, which tells the shim which copy the program means.
#pragma once

#include "driver/copies.h"

enum { NOT_HOOKED = DRIVER_FIELDS };

// The field in `struct driver` of a hooked export, or NOT_HOOKED.
unsigned hooked_field(const char *name);

// NULL if the field is not hooked.
void *hook_at(unsigned field);

void *entry_at(const struct copy *copy, unsigned field);

// The field whose entry this is, in a copy other than the first, or NOT_HOOKED.
unsigned field_of_entry(const void *address);

// The entry for one of the copy's own functions, or else that address.
void *entry_for(const struct copy *copy, void *function);

// Memory that is exported to other processes. It lives while any of them holds it, and exactly one of them pays.
//
// The exporter tags the descriptor with the share's number and size, as a lock on it, which travels with the
// descriptor. In the ledger each share has two bytes: the payer locks one, and importers share a lock on the other. The
// exporter pays until nobody holds the memory; if it dies, the kernel drops its lock, and an importer takes over at
// its next tick. The exporter locks a third byte for as long as it holds the memory itself, which is as long as NVML
// counts it there. The process's lock must not be held.
#pragma once

#include "quota/process.h"

struct exported_memory;

// Takes over the charge for memory that was just exported to `fd`. `*share` is NULL the first time, and stays so
// if the memory can't be shared out: the charge is then still the caller's.
void export_add(struct process *process, struct exported_memory **export, struct card *card, uint64_t bytes, int fd);

// NULL if the memory is not this group's.
struct exported_memory *export_import(struct process *process, int fd);

// When the handle that got the share from one of those has gone.
void export_drop(struct exported_memory *export, bool exporter);

// Starts paying for what has lost its payer. If `thorough`, also stops for what has gone, which takes system calls.
void exports_review(struct process *process, bool thorough);

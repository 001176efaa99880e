// Memory that is exported to other processes. It lives while any of them holds it, and exactly one of them pays.
//
// The exporter tags the descriptor with the export's number and size, as a lock on it, which travels with the
// descriptor. In the ledger each export has two bytes: the payer locks one, and importers share a lock on the other.
// The exporter pays until nobody holds the memory; if it dies, the kernel drops its lock, and an importer takes over at
// its next tick. The exporter locks a third byte for as long as it holds the memory itself, which is as long as NVML
// counts it there. The process's lock must not be held.
#pragma once

#include "quota/process.h"

// Starts paying for what has lost its payer. If `thorough`, also stops for what has gone, which takes system calls.
void exports_review(struct process *process, bool thorough);

// Changes where one loaded library's calls to another go, and nobody else's.
#pragma once

// `inside` is any address in the library. Does nothing if it has no such import, or its table can't be written.
void import_redirect(const void *inside, const char *name, void *function);

// HAMi-core's own cache file, which a container that is restarted onto this library still has.
#pragma once

// Ends the series that HAMi's monitor exports from the file, and removes it. Leaves any other kind of file alone.
// Call it only where no process can be running under HAMi-core with that file.
void hami_cache_retire(const char *path);

/* Local files of the pattern: made before a trial, and checked after one. */
#pragma once

#include <stddef.h>

/* Sees that READ_FILE or WRITE_FILE is in the exported folder, on the disk and in the page cache.
 */
void files_provide(const char *name, size_t size);

/* `folder` names a setting. The result lasts until the next call. */
const char *files_path(const char *folder, const char *name);
/* The whole file, which must have this size. */
const char *files_map(const char *path, size_t size);

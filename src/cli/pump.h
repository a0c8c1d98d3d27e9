/* Moving one file's bytes, in any direction, with reads and writes overlapping. */
#pragma once

#include "volume.h"

/* Whether pump() needs at most one write for it. */
bool pump_is_one_write(const struct file *source);

/*
 * Copies all of `source` to `sink`, which is a stream or empty, and counts it as progress.
 * Holes stay holes. Returns the number of bytes. It reports its own failure, except for
 * -ENOTRECOVERABLE, after which the caller may want to try again.
 */
int64_t pump(struct file *source, struct file *sink);

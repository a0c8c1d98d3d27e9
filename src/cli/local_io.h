/* Reading and writing this host's files: the operations of volume.h that move data. */
#pragma once

#include "volume.h"

void local_expect_size(struct file *file, uint64_t size);
int64_t local_read(struct file *file, void *buffer, size_t length, uint64_t offset);
int64_t local_write(struct file *file, const void *buffer, size_t length, uint64_t offset);
int local_sync(struct file *file);

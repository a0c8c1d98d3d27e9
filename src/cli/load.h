/* Keeping a number of operations in flight on one remote file or LNet peer, and timing each. */
#pragma once

#include "histogram.h"
#include "lnet.h"
#include "volume.h"

#include <ferry/gpu.h>

enum load_kind {
    LOAD_READ,
    LOAD_WRITE,
    LOAD_STAT
};

struct load {
    enum load_kind kind;
    bool is_random;
    size_t size; /* of each operation */
    unsigned depth;
    uint64_t blocks;          /* how many of that size the file has room for */
    double duration;          /* after which no more are started */
    uint64_t most_operations; /* likewise */
    char *buffers;            /* `depth` of `size` */
    struct lnet_client *lnet; /* in place of a file; it reads by GET, and its stat is a ping */
};

struct load_result {
    double seconds;
    uint64_t bytes;
    struct histogram nanoseconds; /* one value for each operation */
    enum ferry_gpu_path gpu_path; /* of the last one in the first lane */
    const char *gpu_reason;
};

/* Fills in `result`, which starts zeroed. Reports its own failure. */
int load_run(const struct load *load, struct file *file, struct load_result *result);

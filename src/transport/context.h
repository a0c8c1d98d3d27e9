/* Instances and contexts, as the layers below the public API see them. */
#pragma once

#include "base/loop.h"
#include "base/pool.h"
#include "device/device.h"
#include "grant/region.h"
#include "memory/gpu.h"
#include "transport/buffers.h"

#include <ferry/ferry.h>

/* In the order in which "auto" tries them. */
enum device_index {
    DEVICE_INDEX_SHM,
    DEVICE_INDEX_VERBS,
    DEVICE_INDEX_IWARP,
    DEVICE_COUNT,
};

extern const struct device_ops *const all_devices[DEVICE_COUNT];

struct ferry_instance {
    atomic_uint references;
    bool strict;
    void *device_shares[DEVICE_COUNT];
    struct region_table regions;
    struct buffer_budget buffer_budget;
};

struct ferry_context {
    struct loop loop;
    struct ferry_instance *instance;
    uint32_t timeout_ms;
    struct device *devices[DEVICE_COUNT]; /* opened on first use */
    struct buffer_pool buffers;
    struct pool steps;
    struct ferry_op *blocking_op;
    struct list completed_ops; /* that wait for ferry_collect() */
    /* Objects that were closed and are still winding down; ferry_context_free() waits for them. */
    unsigned closing;
    struct gpus gpus;
};

int context_device(struct ferry_context *context, enum device_index index, struct device **device);

/* Fails with -EDEADLK inside a callback. */
int context_check_may_block(const struct ferry_context *context);

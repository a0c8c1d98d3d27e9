/* What a context has done. Only its own thread counts; any thread may read. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define EACH_COUNTER(X)                               \
    X(GRANTS_FASTREG, "grants.fastreg")               \
    X(GRANTS_WINDOW, "grants.window")                 \
    X(GRANTS_FMR, "grants.fmr")                       \
    X(GRANTS_REGISTER, "grants.register")             \
    X(GRANTS_BOUNCE, "grants.bounce")                 \
    X(GRANTS_GLOBAL, "grants.global")                 \
    X(REMOTE_INVALIDATIONS, "remote_invalidations")   \
    X(FMR_BATCHES, "fmr.batches")                     \
    X(FMR_FULL_UNMAPS, "fmr.full_unmaps")             \
    X(REGISTRATIONS, "registrations")                 \
    X(BYTES_COPIED, "bytes_copied")                   \
    X(WAITS, "waits")                                 \
    X(WORK_REQUESTS, "work_requests")                 \
    X(CONNECTIONS, "connections")                     \
    X(GPU_BATCHES, "gpu.batches")                     \
    X(GPU_EXPORTS, "gpu.exports")                     \
    X(GPU_DIRECT, "gpu.direct")                       \
    X(GPU_STAGED_SMALL, "gpu.staged.small")           \
    X(GPU_STAGED_DEVICE, "gpu.staged.device")         \
    X(GPU_STAGED_GPU, "gpu.staged.gpu")               \
    X(GPU_STAGED_MANAGED, "gpu.staged.managed")       \
    X(GPU_STAGED_REFUSED, "gpu.staged.refused")       \
    X(GPU_STAGED_CONNECTION, "gpu.staged.connection") \
    X(GPU_STAGED_INLINE, "gpu.staged.inline")

enum counter {
#define X(name, text) COUNTER_##name,
    EACH_COUNTER(X)
#undef X
    COUNTER_COUNT
};

struct counters {
    _Atomic uint64_t values[COUNTER_COUNT];
};

static inline uint64_t counter_read(const struct counters *counters, enum counter which)
{
    return atomic_load_explicit(&counters->values[which], memory_order_relaxed);
}

static inline void counter_add(struct counters *counters, enum counter which, uint64_t amount)
{
    atomic_store_explicit(&counters->values[which], counter_read(counters, which) + amount,
                          memory_order_relaxed);
}

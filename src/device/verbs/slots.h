/* Registered buffers of one message each. A pool grows on demand and is freed whole. */
#pragma once

#include "device/verbs/adapter.h"

struct slot {
    struct list link; /* its holder's */
    uint8_t *data;
    uint32_t local_key;
};

struct slot_pool {
    struct ibv_pd *pd;
    struct list spares;
    struct list slabs;
    int64_t grow_after; /* the last attempt failed, and attempts are dear */
};

void slot_pool_init(struct slot_pool *pool, struct ibv_pd *pd);
/* The adapter must have done with every slot. */
void slot_pool_destroy(struct slot_pool *pool);
int slot_pool_grow(struct slot_pool *pool);

/* NULL if no more memory can be locked. */
struct slot *slot_take(struct slot_pool *pool);

static inline void slot_give(struct slot_pool *pool, struct slot *slot)
{
    list_prepend(&pool->spares, &slot->link);
}

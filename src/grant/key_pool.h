/* Keys of one kind, made when first needed and then reused, oldest first. */
#pragma once

#include "device/device.h"

struct pooled_key {
    struct list link;
    struct key *key;
    uint32_t uses;
};

struct key_pool {
    enum key_kind kind;
    uint32_t entries; /* in each key */
    uint32_t resting; /* keys to keep idle, so that each one's name comes round more slowly */
    uint32_t limit;
    uint32_t count;
    uint32_t spare_count;
    struct list spares;
};

void key_pool_init(struct key_pool *pool, enum key_kind kind, uint32_t entries, uint32_t resting,
                   uint32_t limit);
int key_pool_grow(struct key_pool *pool, struct domain *domain, struct pooled_key **key);
/* For a key that is out of the pool. It is dead on return. */
void key_pool_discard(struct key_pool *pool, struct pooled_key *key);
void key_pool_drain(struct key_pool *pool);

/* Fails with -EAGAIN at the limit. */
static inline int key_pool_take(struct key_pool *pool, struct domain *domain,
                                struct pooled_key **key)
{
    if (UNLIKELY(pool->spare_count <= pool->resting)) {
        const int status = key_pool_grow(pool, domain, key);

        if (status == 0 || pool->spare_count == 0)
            return status;
    }
    pool->spare_count--;
    *key = LIST_TAKE(&pool->spares, struct pooled_key, link);
    return 0;
}

static inline void key_pool_give(struct key_pool *pool, struct pooled_key *key)
{
    pool->spare_count++;
    list_append(&pool->spares, &key->link);
}

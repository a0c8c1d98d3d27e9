#include "grant/key_pool.h"

#include "base/error.h"

#include <stdlib.h>

void key_pool_init(struct key_pool *pool, enum key_kind kind, uint32_t entries, uint32_t resting,
                   uint32_t limit)
{
    *pool = (struct key_pool){.kind = kind, .entries = entries, .resting = resting, .limit = limit};
    list_init(&pool->spares);
}

int key_pool_grow(struct key_pool *pool, struct domain *domain, struct pooled_key **made)
{
    if (pool->count == pool->limit)
        return -EAGAIN;
    struct pooled_key *const key = calloc(1, sizeof *key);
    const int status = key ? domain->ops->create_key(domain, pool->kind, pool->entries, &key->key)
                           : fail_no_memory();
    if (status < 0) {
        free(key);
        return status;
    }
    pool->count++;
    *made = key;
    return 0;
}

void key_pool_discard(struct key_pool *pool, struct pooled_key *key)
{
    key->key->domain->ops->destroy_key(key->key);
    pool->count--;
    free(key);
}

void key_pool_drain(struct key_pool *pool)
{
    for (; pool->spare_count > 0; pool->spare_count--)
        key_pool_discard(pool, LIST_TAKE(&pool->spares, struct pooled_key, link));
}

#include "device/verbs/slots.h"

#include "base/error.h"

#include <stdlib.h>
#include <sys/mman.h>

#define SLAB_SLOTS 16
#define SLAB_SIZE ((size_t)SLAB_SLOTS * VERBS_MESSAGE_SIZE)
#define GROWTH_PAUSE (100 * MILLISECOND)

struct slab {
    struct list link;
    uint8_t *memory;
    struct ibv_mr *mr;
    struct slot slots[SLAB_SLOTS];
};

void slot_pool_init(struct slot_pool *pool, struct ibv_pd *pd)
{
    *pool = (struct slot_pool){.pd = pd};
    list_init(&pool->spares);
    list_init(&pool->slabs);
}

static void free_slab(struct slab *slab)
{
    if (slab->mr)
        ibv_dereg_mr(slab->mr);
    if (slab->memory != MAP_FAILED)
        munmap(slab->memory, SLAB_SIZE);
    free(slab);
}

void slot_pool_destroy(struct slot_pool *pool)
{
    while (!list_is_empty(&pool->slabs))
        free_slab(LIST_TAKE(&pool->slabs, struct slab, link));
}

static int fill_slab(struct slab *slab, struct ibv_pd *pd)
{
    slab->memory =
        mmap(NULL, SLAB_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (slab->memory == MAP_FAILED)
        return fail_no_memory();
    /* Spares a fork the copying of pinned pages. */
    (void)madvise(slab->memory, SLAB_SIZE, MADV_DONTFORK);
    slab->mr = ibv_reg_mr(pd, slab->memory, SLAB_SIZE, IBV_ACCESS_LOCAL_WRITE);
    return slab->mr ? 0 : verbs_fail_locking("pin message buffers");
}

int slot_pool_grow(struct slot_pool *pool)
{
    struct slab *const slab = calloc(1, sizeof *slab);

    if (!slab)
        return fail_no_memory();
    const int status = fill_slab(slab, pool->pd);
    if (status < 0) {
        free_slab(slab);
        pool->grow_after = clock_coarse() + GROWTH_PAUSE;
        return status;
    }
    list_append(&pool->slabs, &slab->link);
    for (size_t i = 0; i < SLAB_SLOTS; i++) {
        slab->slots[i].data = slab->memory + i * VERBS_MESSAGE_SIZE;
        slab->slots[i].local_key = slab->mr->lkey;
        slot_give(pool, &slab->slots[i]);
    }
    return 0;
}

struct slot *slot_take(struct slot_pool *pool)
{
    if (UNLIKELY(list_is_empty(&pool->spares)) &&
        (clock_coarse() < pool->grow_after || slot_pool_grow(pool) < 0))
        return NULL;
    return LIST_TAKE(&pool->spares, struct slot, link);
}

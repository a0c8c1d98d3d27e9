#include "grant/slots.h"

#include "base/error.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Enough to keep a fast link busy. One large request may go beyond it. */
#define POOL_SIZE (16 * MIB)
#define TRIM_TIME SECOND

static unsigned class_of(size_t size)
{
    unsigned size_class = 0;

    while (SMALLEST_SLOT << size_class < size)
        size_class++;
    return size_class;
}

static void free_slot(struct gpu_job *job, UNUSED int status)
{
    struct bounce_slot *const slot = CONTAINER_OF(job, struct bounce_slot, job);

    munmap(slot->pages.range.iov_base, slot->pages.range.iov_len);
    free(slot);
}

static void destroy_slot(struct bounce_slot *slot)
{
    pin_release(slot->pin);
    if (slot->pages.locked_for == NO_GPU)
        free_slot(&slot->job, 0);
    else
        slot_start_copy(slot, &slot->job, GPU_UNLOCK, (struct scatter){0}, free_slot);
}

void slot_pool_drain(struct slot_pool *pool)
{
    for (unsigned i = 0; i < SLOT_CLASSES; i++)
        while (!list_is_empty(&pool->spares[i]))
            destroy_slot(LIST_TAKE(&pool->spares[i], struct bounce_slot, link));
    pool->spare = 0;
    timer_stop(&pool->trim);
}

static void trim(struct timer *timer)
{
    struct slot_pool *const pool = CONTAINER_OF(timer, struct slot_pool, trim);

    if (pool->was_used)
        timer_start(pool->pinner->loop, timer, TRIM_TIME);
    else
        slot_pool_drain(pool);
    pool->was_used = false;
}

void slot_pool_init(struct slot_pool *pool, struct pinner *pinner, struct gpus *gpus,
                    unsigned access)
{
    *pool = (struct slot_pool){.pinner = pinner, .gpus = gpus, .access = access};
    for (unsigned i = 0; i < SLOT_CLASSES; i++)
        list_init(&pool->spares[i]);
    timer_init(&pool->trim, trim);
}

bool slot_pool_is_busy(const struct slot_pool *pool)
{
    return pool->lent >= POOL_SIZE;
}

static int pin_new_memory(struct slot_pool *pool, size_t size, struct pin **pin)
{
    void *const memory =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return fail_errno("cannot allocate a bounce buffer");
    int status = pin_once(pool->pinner, (struct iovec){memory, size}, pool->access, pin);
    if (status == -ENOBUFS && pool->spare > 0) {
        slot_pool_drain(pool);
        status = pin_once(pool->pinner, (struct iovec){memory, size}, pool->access, pin);
    }
    if (status == -ENOBUFS && pool->has_reserve && pool->lent == 0 && size <= RESERVE_SLOT)
        status = pin_unbudgeted(pool->pinner, (struct iovec){memory, size}, pool->access, pin);
    if (status < 0)
        munmap(memory, size);
    return status;
}

static int new_slot(struct slot_pool *pool, size_t size, struct bounce_slot **made)
{
    struct bounce_slot *const slot = malloc(sizeof *slot);
    const int status = slot ? pin_new_memory(pool, size, &slot->pin) : fail_no_memory();

    if (status < 0) {
        free(slot);
        return status;
    }
    slot->gpus = pool->gpus;
    slot->pages = (struct gpu_pages){slot->pin->range, NO_GPU};
    *made = slot;
    return 0;
}

int slot_take(struct slot_pool *pool, size_t size, struct bounce_slot **slot)
{
    const unsigned size_class = class_of(size);
    const size_t slot_size = SMALLEST_SLOT << size_class;

    if (list_is_empty(&pool->spares[size_class])) {
        const int status = new_slot(pool, slot_size, slot);

        if (status < 0)
            return status;
    } else {
        *slot = LIST_TAKE(&pool->spares[size_class], struct bounce_slot, link);
        pool->spare -= slot_size;
    }
    pool->lent += slot_size;
    return 0;
}

/* Spares must not keep another pool from the budget. */
static bool has_room_for_spare(const struct slot_pool *pool, const struct bounce_slot *slot)
{
    const struct region_table *const table = pool->pinner->table;

    return pool->lent + pool->spare < POOL_SIZE + LARGEST_SLOT &&
           (slot->pin->charge == 0 || pool->spare < table->pin_budget / 4);
}

void slot_give(struct slot_pool *pool, struct bounce_slot *slot, bool is_reusable)
{
    const size_t size = slot->pin->range.iov_len;

    pool->lent -= size;
    if (!is_reusable || !has_room_for_spare(pool, slot)) {
        destroy_slot(slot);
        return;
    }
    list_prepend(&pool->spares[class_of(size)], &slot->link);
    pool->spare += size;
    pool->was_used = true;
    if (!timer_is_running(&pool->trim))
        timer_start(pool->pinner->loop, &pool->trim, TRIM_TIME);
}

void slot_fill(const struct slot_pool *pool, const struct bounce_slot *slot, struct scatter *list,
               size_t length)
{
    scatter_read(list, slot->pin->range.iov_base, length);
    counter_add(&pool->pinner->loop->counters, COUNTER_BYTES_COPIED, length);
}

void slot_empty(const struct slot_pool *pool, const struct bounce_slot *slot, struct scatter *list,
                size_t length)
{
    scatter_write(list, slot->pin->range.iov_base, length);
    counter_add(&pool->pinner->loop->counters, COUNTER_BYTES_COPIED, length);
}

void slot_start_copy(struct bounce_slot *slot, struct gpu_job *job, enum gpu_job_kind kind,
                     struct scatter list, void (*done)(struct gpu_job *job, int status))
{
    job->kind = kind;
    job->list = list;
    job->host = slot->pages.range.iov_base;
    job->pages = &slot->pages;
    job->done = done;
    gpu_job_start(slot->gpus, job);
}

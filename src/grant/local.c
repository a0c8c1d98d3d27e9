/* The local side of a transfer, on a device that needs keys for it. */
#include "grant/strategy.h"

/* So that one step leaves room in the budget for the next, and for others. */
static size_t step_limit(const struct grantor *grantor)
{
    return max_size(grantor->setup.regions->pin_budget / 8, SMALLEST_SLOT);
}

/* A key that the peer can use must not outlive the read, even over a region. */
static int pin_piece(struct grantor *grantor, bool is_sink, struct iovec *run, struct pin **pin)
{
    if (is_sink && grantor_has(grantor, DEVICE_OPEN_SINKS))
        return pin_once(&grantor->pinner, *run, ACCESS_REMOTE_WRITE, pin);
    return pin_run(&grantor->pinner, run, is_sink ? ACCESS_LOCAL_WRITE : 0, pin);
}

int local_pin(struct grantor *grantor, struct local_map *map, struct scatter list)
{
    const struct device_limits *const limits = &grantor->pinner.adapter->limits;
    const size_t room =
        min_size(LOCAL_PIECES, map->is_sink ? limits->read_pieces : limits->write_pieces);
    int status = 0;

    while (status == 0 && list.length > 0 && map->pin_count < room) {
        const size_t i = map->pin_count;
        struct scatter ahead = list;

        map->pieces[i] = scatter_take_run(&ahead, limits->max_region);
        status = pin_piece(grantor, map->is_sink, &map->pieces[i], &map->pins[i]);
        if (status == 0) {
            map->keys[i] = map->pins[i]->key;
            scatter_advance(&list, map->pieces[i].iov_len);
            map->pin_count++;
        }
    }
    map->list = scatter_of(map->pieces, map->pin_count);
    return map->pin_count > 0 ? 0 : status;
}

int local_bounce(struct grantor *grantor, struct local_map *map, struct scatter list)
{
    struct slot_pool *const pool = &grantor->local_slots[map->is_sink];
    const size_t length = min_size(list.length, LARGEST_SLOT);
    const int status = slot_pool_is_busy(pool) ? -ENOBUFS : slot_take(pool, length, &map->slot);

    if (status < 0)
        return status == -ENOBUFS ? grantor_wait(grantor) : status;
    map->original = list;
    map->pieces[0] = (struct iovec){map->slot->pin->range.iov_base, length};
    map->keys[0] = map->slot->pin->key;
    map->list = scatter_of(map->pieces, 1);
    if (!map->is_sink)
        slot_fill(pool, map->slot, &list, length);
    return 0;
}

int local_map(struct grantor *grantor, struct local_map *map, struct scatter list, bool is_sink)
{
    map->list = list;
    map->is_sink = is_sink;
    map->pin_count = 0;
    map->slot = NULL;
    if (LIKELY(!grantor_has(grantor, DEVICE_PINS)))
        return 0;
    list.length = min_size(list.length, step_limit(grantor));
    if (!is_sink && grantor_has(grantor, DEVICE_LINGERING_SOURCES))
        return local_bounce(grantor, map, list);
    const int status = grantor->strategy->map_local(grantor, map, list);
    return status == -ENOBUFS ? local_bounce(grantor, map, list) : status;
}

void local_unmap(struct grantor *grantor, struct local_map *map, bool has_succeeded)
{
    struct slot_pool *const pool = &grantor->local_slots[map->is_sink];

    for (size_t i = 0; i < map->pin_count; i++)
        pin_release(map->pins[i]);
    if (map->slot) {
        if (map->is_sink && has_succeeded)
            slot_empty(pool, map->slot, &map->original, map->pieces[0].iov_len);
        slot_give(pool, map->slot, has_succeeded);
    }
    grantor_made_room(grantor);
}

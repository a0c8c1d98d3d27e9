/* auto: the quickest strategy that keeps the promise. docs/registration.md has the measurements. */
#include "grant/strategy.h"

const struct strategy *auto_direct_strategy(const struct grantor *grantor)
{
    if (grantor_has(grantor, DEVICE_FAST_KEYS))
        return &fastreg_strategy;
    return grantor_has(grantor, DEVICE_WINDOWS_1 | DEVICE_WINDOWS_2) ? &window_strategy
                                                                     : &register_strategy;
}

static bool is_worth_pinning(struct grantor *grantor, struct scatter list, bool can_use_region)
{
    const size_t average_run = list.length / scatter_count_runs(list);

    if (average_run >= SHORTEST_RUN_TO_PIN)
        return true;
    return can_use_region && average_run >= SHORTEST_DECLARED_RUN &&
           pinner_knows(&grantor->pinner, scatter_take(&list, 1).iov_base);
}

static bool touches_region(struct grantor *grantor, struct scatter list)
{
    while (list.length > 0)
        if (pinner_knows(&grantor->pinner,
                         scatter_take_run(&list, span_one_run(grantor, list)).iov_base))
            return true;
    return false;
}

/* A loose window over a region would open the rest of the region too. */
static bool suits_windows(struct grantor *grantor, struct scatter list)
{
    return is_worth_pinning(grantor, list, true) &&
           !(grantor_has(grantor, DEVICE_LOOSE_WINDOWS) && touches_region(grantor, list));
}

static const struct strategy *choose(struct grantor *grantor, const struct grant_request *request)
{
    const struct strategy *const direct = auto_direct_strategy(grantor);

    if (LIKELY(direct == &fastreg_strategy))
        return direct;
    if (direct == &window_strategy)
        return suits_windows(grantor, request->list) ? direct : &bounce_strategy;
    /* With no windows and no answer to go by, a slot too is registered for one use. */
    const bool slots_are_lost = request->keeps_contents && scatter_count_runs(request->list) == 1;
    if (slots_are_lost || is_worth_pinning(grantor, request->list, false))
        return direct->choose(grantor, request);
    return &bounce_strategy;
}

static size_t span(const struct grantor *grantor, struct scatter list)
{
    return (grantor_has(grantor, DEVICE_FAST_KEYS) ? &fastreg_strategy : &bounce_strategy)
        ->span(grantor, list);
}

static int map_local(struct grantor *grantor, struct local_map *map, struct scatter list)
{
    const bool can_use_region = !(map->is_sink && grantor_has(grantor, DEVICE_OPEN_SINKS));
    const struct scatter sample = scatter_slice(list, 0, scatter_reach(list, LOCAL_PIECES));

    return (is_worth_pinning(grantor, sample, can_use_region) ? local_pin
                                                              : local_bounce)(grantor, map, list);
}

const struct strategy auto_strategy = {
    .name = "auto",
    .has_bound_keys = has_type_2_windows,
    .span = span,
    .choose = choose,
    .map_local = map_local,
};

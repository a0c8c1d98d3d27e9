/*
 * global: gives the peer one standing key for each direction over a whole region. A grant only
 * describes its fragments, and the access lasts until the region is released.
 */
#include "grant/strategy.h"

static bool is_declared(struct grantor *grantor, struct scatter list)
{
    while (list.length > 0) {
        const struct iovec run = scatter_take_run(&list, SIZE_MAX);

        if (!pinner_knows(&grantor->pinner, run.iov_base) ||
            !pinner_knows(&grantor->pinner, (char *)run.iov_base + run.iov_len - 1))
            return false;
    }
    return true;
}

/* What is not declared stays with this strategy, to be refused. */
static const struct strategy *choose(struct grantor *grantor, const struct grant_request *request)
{
    if (request->is_pooled)
        return auto_strategy.choose(grantor, request);
    return would_linger(grantor, request) && is_declared(grantor, request->list) ? &bounce_strategy
                                                                                 : &global_strategy;
}

static int acquire(struct hold *hold, struct scatter *rest)
{
    struct scatter ahead = *rest;
    const struct iovec run = scatter_take_run(&ahead, MAX_SEGMENT);
    struct pin *pin;
    const int status =
        pin_region(&grantor_of(hold)->pinner, run.iov_base, hold->grant->request.access, &pin);

    if (status == -ENOENT)
        return fail(-EINVAL, "global registration covers only regions: declare the memory, "
                             "or choose another strategy");
    if (status < 0)
        return status;
    const size_t covered = pin_length_from(pin, run.iov_base);
    hold->pin = pin;
    hold->key = pin->key;
    hold->offset = pin->range.iov_len - covered;
    hold->range = (struct iovec){run.iov_base, min_size(run.iov_len, covered)};
    scatter_advance(rest, hold->range.iov_len);
    return 0;
}

const struct strategy global_strategy = {
    .name = "global",
    .counter = COUNTER_GRANTS_GLOBAL,
    .span = span_one_run,
    .choose = choose,
    .acquire = acquire,
    .map_local = local_pin,
};

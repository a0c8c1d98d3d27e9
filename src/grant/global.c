/*
 * global: gives the peer one standing key for each direction over a whole region. A grant only
 * describes its fragments, and the access lasts until the region is released.
 */
#include "grant/strategy.h"

static const struct strategy *choose(struct grantor *grantor, const struct grant_request *request)
{
    return request->is_pooled ? auto_strategy.choose(grantor, request) : &global_strategy;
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

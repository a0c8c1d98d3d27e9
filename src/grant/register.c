/* register: pins each run with remote rights for this one operation. Unpinning is the revoke. */
#include "grant/strategy.h"

static const struct strategy *choose(struct grantor *grantor, const struct grant_request *request)
{
    return would_linger(grantor, request) ? &bounce_strategy : &register_strategy;
}

static int acquire(struct hold *hold, struct scatter *rest)
{
    struct grantor *const grantor = grantor_of(hold);

    hold->range = scatter_take_run(rest, span_one_run(grantor, *rest));
    const int status =
        pin_once(&grantor->pinner, hold->range, hold->grant->request.access, &hold->pin);
    if (status == 0)
        hold->key = hold->pin->key;
    return status;
}

const struct strategy register_strategy = {
    .name = "register",
    .counter = COUNTER_GRANTS_REGISTER,
    .span = span_one_run,
    .choose = choose,
    .acquire = acquire,
    .map_local = local_pin,
};

/* window: binds a window, exact to the byte, over memory that is pinned with no remote rights. */
#include "grant/strategy.h"

/* A window's name has 8 bits that change, so on an adapter it recurs after 256 times this many. */
#define RESTING_WINDOWS 16

bool has_type_2_windows(const struct adapter *adapter)
{
    return adapter_has(adapter, DEVICE_WINDOWS_2);
}

static void open_pool(struct grantor *grantor)
{
    const enum key_kind kind = grantor_has(grantor, DEVICE_WINDOWS_2) ? KEY_WINDOW_2 : KEY_WINDOW_1;

    key_pool_init(&grantor->windows, kind, 1, RESTING_WINDOWS, UINT32_MAX);
}

static void destroy_pool(struct grantor *grantor)
{
    key_pool_drain(&grantor->windows);
}

static int acquire(struct hold *hold, struct scatter *rest)
{
    struct grantor *const grantor = grantor_of(hold);
    const unsigned access =
        ACCESS_BIND | (peer_writes(&hold->grant->request) ? ACCESS_LOCAL_WRITE : 0);
    struct scatter ahead = *rest;
    struct pin *pin;

    hold->range = scatter_take_run(&ahead, MAX_SEGMENT);
    const int status = pin_run(&grantor->pinner, &hold->range, access, &pin);
    /* The kernel pins for writing whatever a window may cover, so read-only memory has to bounce.
     */
    if (status < 0)
        return status == -EFAULT && !peer_writes(&hold->grant->request) ? -ENOBUFS : status;
    hold->pin = pin;
    scatter_advance(rest, hold->range.iov_len);
    return hold_take_key(hold, &grantor->windows);
}

void window_bind(struct hold *hold, const struct pin *pin)
{
    struct qp *const qp = grantor_of(hold)->qp;

    qp->ops->bind(qp, hold->key, pin->key, hold->range, hold->grant->request.access);
}

static void expose(struct hold *hold)
{
    window_bind(hold, hold->pin);
}

const struct strategy window_strategy = {
    .name = "window",
    .counter = COUNTER_GRANTS_WINDOW,
    .needs = DEVICE_WINDOWS_1 | DEVICE_WINDOWS_2,
    .has_bound_keys = has_type_2_windows,
    .span = span_one_run,
    .open = open_pool,
    .destroy = destroy_pool,
    .acquire = acquire,
    .expose = expose,
    .withdraw = hold_invalidate,
    .map_local = local_pin,
};

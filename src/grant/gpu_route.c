/* Whether GPU memory goes directly or is staged, and how near a connection is to it. */
#include "grant/strategy.h"
#include "memory/pci.h"

static bool reaches_gpus(const struct adapter *adapter)
{
    return adapter_has(adapter, DEVICE_GPU_MEMORY) &&
           !adapter_has(adapter, DEVICE_LINGERING_SOURCES);
}

enum gpu_route gpu_route_between(const struct adapter *adapter, int ordinal, bool is_written)
{
    const struct gpu *gpu;

    if (!reaches_gpus(adapter))
        return GPU_STAGED_DEVICE;
    if (cuda_describe(ordinal, &gpu) != 0 || !gpu->has_peer_access ||
        (is_written && gpu->needs_flush && !gpu->can_flush))
        return GPU_STAGED_GPU;
    return GPU_DIRECT;
}

static bool needs_flush(int ordinal)
{
    const struct gpu *gpu;

    return cuda_describe(ordinal, &gpu) == 0 && gpu->needs_flush;
}

static enum gpu_route route_of_connection(const struct grantor *grantor, bool is_grant)
{
    if (!reaches_gpus(grantor->pinner.adapter))
        return GPU_STAGED_DEVICE;
    if (grantor->strategy == &bounce_strategy || (is_grant && !grantor_allows_plain_keys(grantor)))
        return GPU_STAGED_CONNECTION;
    return GPU_DIRECT;
}

int gpu_plan(const struct grantor *grantor, struct scatter list, const struct gpu_needs *needs,
             struct gpu_plan *plan)
{
    size_t bytes = list.length + (needs->shares_keys ? list.skip : 0);
    size_t runs = 0;

    *plan = (struct gpu_plan){.route = route_of_connection(grantor, needs->is_grant)};
    for (; list.length > 0 && plan->route == GPU_DIRECT; runs++) {
        struct gpu_place place;
        struct iovec run;
        const int status = gpu_take(&list, &run, &place);

        if (status < 0)
            return status;
        if (place.ordinal == NO_GPU)
            continue;
        plan->route = place.is_managed ? GPU_STAGED_MANAGED
                                       : gpu_route_between(grantor->pinner.adapter, place.ordinal,
                                                           needs->is_written);
        plan->needs_flush |= needs->is_written && needs_flush(place.ordinal);
    }
    if (plan->route != GPU_DIRECT || grantor->setup.gpus->refuses_staging)
        return 0;
    bytes += needs->shares_keys ? list.piece->iov_len - list.skip : 0;
    if (bytes < runs * (needs->pins_anew ? SHORTEST_RUN_TO_PIN : SHORTEST_DECLARED_RUN))
        plan->route = GPU_STAGED_SMALL;
    return 0;
}

bool grantor_expects_gpus(const struct grantor *grantor, const struct adapter *adapter)
{
    return reaches_gpus(adapter) && !grantor->setup.never_grants &&
           grantor->strategy != &bounce_strategy && driver_is_loaded(&grantor->setup.gpus->watch);
}

size_t gpu_reach(const struct grantor *grantor, struct scatter list, uint32_t max_segments)
{
    struct scatter rest = list;
    struct gpu_place place;
    struct iovec run;

    if (!grantor->setup.gpus->refuses_staging)
        return list.length;
    /* The end of a key or of a mapping may cut each run in two. */
    for (uint32_t i = 0; i < (max_segments + 1) / 2 && rest.length > 0; i++)
        if (gpu_take(&rest, &run, &place) < 0)
            return list.length; /* for the grant to report */
    return list.length - rest.length;
}

unsigned grantor_gpu_distance(struct grantor *grantor, int ordinal)
{
    const struct gpu *gpu;

    if (!grantor->pinner.domain || cuda_describe(ordinal, &gpu) != 0)
        return PCI_UNKNOWN;
    if (grantor->gpu_distances[ordinal] == 0)
        grantor->gpu_distances[ordinal] =
            (uint8_t)pci_distance(gpu->pci_address, grantor->pinner.adapter->name);
    return grantor->gpu_distances[ordinal];
}

#include "memory/scatter.h"

size_t scatter_coalesce(struct scatter *list, size_t limit, struct iovec *runs, size_t room)
{
    size_t count = 0;

    for (; count < room && list->length > 0 && limit > 0; count++) {
        runs[count] = scatter_take_run(list, limit);
        limit -= runs[count].iov_len;
    }
    return count;
}

size_t scatter_reach(struct scatter list, size_t runs)
{
    size_t length = 0;

    for (; runs > 0 && list.length > 0; runs--)
        length += scatter_take_run(&list, SIZE_MAX).iov_len;
    return length;
}

size_t scatter_count_runs(struct scatter list)
{
    size_t count = 0;

    for (; list.length > 0; count++)
        scatter_take_run(&list, SIZE_MAX);
    return count;
}

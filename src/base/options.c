#include "base/options.h"

#include "base/error.h"

#include <string.h>

/* Far above any real structure, so that an unset size is caught rather than followed. */
#define LARGEST_SIZE 4096

int options_copy(void *ours, size_t our_size, const void *theirs)
{
    memset(ours, 0, our_size);
    if (!theirs)
        return 0;
    const size_t their_size = *(const size_t *)theirs;
    if (their_size < sizeof their_size || their_size > LARGEST_SIZE)
        return fail(-EINVAL, "the options have no valid size: set `size` to the sizeof the "
                             "structure, or use its FERRY_*OPTIONS macro");
    for (size_t i = our_size; i < their_size; i++)
        if (((const char *)theirs)[i] != 0)
            return fail(-ENOTSUP, "an option is set that this older libferry lacks");
    memcpy(ours, theirs, min_size(our_size, their_size));
    return 0;
}

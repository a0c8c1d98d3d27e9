/* What a server's threads share, and what each has to itself. */
#pragma once

#include "nfs/server/finder.h"
#include "nfs/server/flusher.h"

/* Each kind of work that may block has its own workers, so that no kind can hold up another. */
enum lane {
    LANE_LOOKUP,
    LANE_DATA,
    LANE_CHANGE,
    LANE_FLUSH,
    LANE_CLOSE,
    LANE_COUNT,
};

struct service {
    struct export export;
    struct finder finder;
    struct flusher flusher;
    struct workers lanes[LANE_COUNT];
};

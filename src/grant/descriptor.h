/* A grant as its peer sees it: segments that together make one range. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct segment {
    uint32_t key;
    uint32_t length;
    uint64_t address;
};

/* Borrows its array. */
struct descriptor {
    const struct segment *segments;
    uint32_t count;
};

static inline uint64_t descriptor_length(struct descriptor descriptor)
{
    uint64_t length = 0;

    for (uint32_t i = 0; i < descriptor.count; i++)
        length += descriptor.segments[i].length;
    return length;
}

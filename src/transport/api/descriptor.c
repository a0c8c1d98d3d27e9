/* A descriptor's wire form. */
#include "base/bytes.h"
#include "base/error.h"

#include <ferry/transfer.h>

#define COUNT_SIZE ((size_t)4)
#define SEGMENT_SIZE ((size_t)16)

static int encoded_size(uint32_t count, size_t room)
{
    if (count > FERRY_MAX_SEGMENTS)
        return fail(-EINVAL, "a descriptor has %u segments; the limit is %d", count,
                    FERRY_MAX_SEGMENTS);
    const size_t size = COUNT_SIZE + count * SEGMENT_SIZE;
    return size <= room
               ? (int)size
               : fail(-EMSGSIZE, "the descriptor takes %zu bytes, and there are %zu", size, room);
}

uint64_t ferry_descriptor_length(const struct ferry_descriptor *descriptor)
{
    uint64_t length = 0;

    for (size_t i = 0; i < min_size(descriptor->count, FERRY_MAX_SEGMENTS); i++)
        length += descriptor->segments[i].length;
    return length;
}

int ferry_descriptor_encode(const struct ferry_descriptor *descriptor, void *bytes, size_t size)
{
    const int used = encoded_size(descriptor->count, size);

    if (used < 0)
        return used;
    store_be32(bytes, descriptor->count);
    for (size_t i = 0; i < descriptor->count; i++) {
        uint8_t *const at = (uint8_t *)bytes + COUNT_SIZE + i * SEGMENT_SIZE;

        store_be32(at, descriptor->segments[i].key);
        store_be32(at + 4, descriptor->segments[i].length);
        store_be64(at + 8, descriptor->segments[i].address);
    }
    return used;
}

int ferry_descriptor_decode(struct ferry_descriptor *descriptor, const void *bytes, size_t length)
{
    const uint32_t count = length >= COUNT_SIZE ? load_be32(bytes) : 0;
    const int used = encoded_size(count, length);

    descriptor->count = used < 0 ? 0 : count;
    for (size_t i = 0; i < descriptor->count; i++) {
        const uint8_t *const at = (const uint8_t *)bytes + COUNT_SIZE + i * SEGMENT_SIZE;

        descriptor->segments[i] =
            (struct ferry_segment){load_be32(at), load_be32(at + 4), load_be64(at + 8)};
    }
    return used;
}

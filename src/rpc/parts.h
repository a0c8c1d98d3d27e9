/* An outgoing RPC message, in the places where its parts already lie. */
#pragma once

#include "memory/scatter.h"
#include "rpc/xdr.h"

/* In order. The pad after `bulk` is implied. */
struct parts {
    struct iovec header;
    struct iovec front;
    struct scatter bulk;
    struct iovec back;
};

/* What a message needs whose bulk is in one piece. */
#define PLAIN_PARTS 5

/* A list of pieces that is being filled. */
struct gathering {
    struct iovec *pieces;
    size_t room;
    size_t count;
    size_t skip; /* bytes still to be left out at the front */
};

static inline size_t parts_length(const struct parts *parts)
{
    return parts->header.iov_len + parts->front.iov_len + xdr_padded(parts->bulk.length) +
           parts->back.iov_len;
}

/* Returns false if there was no room for it. */
static inline bool gather_piece(struct gathering *gathering, struct iovec piece)
{
    const size_t skip = gathering->skip;

    if (skip >= piece.iov_len) {
        gathering->skip -= piece.iov_len;
        return true;
    }
    if (gathering->count == gathering->room)
        return false;
    gathering->pieces[gathering->count++] =
        (struct iovec){(char *)piece.iov_base + skip, piece.iov_len - skip};
    gathering->skip = 0;
    return true;
}

/* Returns false if there was room for only the start of the message. */
bool gather_parts(struct gathering *gathering, const struct parts *parts);

void parts_flatten(const struct parts *parts, uint8_t *to);

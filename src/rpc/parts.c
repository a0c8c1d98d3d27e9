#include "rpc/parts.h"

static struct iovec pad_of(const struct parts *parts)
{
    static const uint8_t zeros[XDR_UNIT];

    return (struct iovec){(void *)zeros, xdr_padded(parts->bulk.length) - parts->bulk.length};
}

bool gather_parts(struct gathering *gathering, const struct parts *parts)
{
    if (!gather_piece(gathering, parts->header) || !gather_piece(gathering, parts->front))
        return false;
    for (struct scatter bulk = parts->bulk; bulk.length > 0;)
        if (!gather_piece(gathering, scatter_take_run(&bulk, SIZE_MAX)))
            return false;
    return gather_piece(gathering, pad_of(parts)) && gather_piece(gathering, parts->back);
}

static uint8_t *append(uint8_t *to, struct iovec piece)
{
    return piece.iov_len > 0 ? mempcpy(to, piece.iov_base, piece.iov_len) : to;
}

void parts_flatten(const struct parts *parts, uint8_t *to)
{
    struct scatter bulk = parts->bulk;

    to = append(append(to, parts->header), parts->front);
    scatter_read(&bulk, to, parts->bulk.length);
    append(append(to + parts->bulk.length, pad_of(parts)), parts->back);
}

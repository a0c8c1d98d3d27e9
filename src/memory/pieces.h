/* A private copy of a caller's array of pieces. It keeps its memory from one use to the next. */
#pragma once

#include "memory/scatter.h"

/* All zero is empty. */
struct piece_store {
    struct iovec only;
    struct iovec *many;
    size_t room;
};

int piece_store_keep_many(struct piece_store *store, const struct iovec *pieces, size_t count,
                          struct scatter *list);
void piece_store_free(struct piece_store *store);

/* Checks and copies `pieces`, and makes `list` cover the copy. */
static inline int piece_store_keep(struct piece_store *store, const struct iovec *pieces,
                                   size_t count, struct scatter *list)
{
    if (UNLIKELY(count != 1 || !pieces->iov_base || pieces->iov_len > PTRDIFF_MAX))
        return piece_store_keep_many(store, pieces, count, list);
    store->only = *pieces;
    *list = (struct scatter){.piece = &store->only, .length = pieces->iov_len};
    return 0;
}

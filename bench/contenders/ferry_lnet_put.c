/*
 * Transfers as LNet PUTs, as Lustre reads: the client asks in an empty PUT, and the server PUTs
 * from its store into the buffer whose match bits are the slot's number.
 */
#include "ferry_lnet.h"
#include "spare_ops.h"

static void put(const struct iovec *piece, size_t count, uint64_t slot, uint64_t offset)
{
    must(ferry_lnet_put(node, piece, count,
                        FERRY_LNET_REQUEST(.peer = loopback, .portal = PORTAL, .match_bits = slot,
                                           .header_data = offset),
                        take_op(context)));
}

static void on_request(void *store, const struct ferry_lnet_event *event)
{
    put(&(struct iovec){(char *)store + event->header_data, trial.shape.size}, 1, event->match_bits,
        0);
}

static void serve(void *store)
{
    serve_buffer((struct iovec){store, 0},
                 FERRY_LNET_MATCH(.portal = PORTAL, .ignore_bits = UINT64_MAX,
                                  .access = FERRY_LNET_PUT, .handler = on_request, .user = store));
}

static void on_filled(void *slot, const struct ferry_lnet_event *event)
{
    must(event->status);
    load_done(slot);
}

static const char *connect_client(void)
{
    struct ferry_lnet_buffer *buffer;

    open_client();
    for (unsigned i = 0; i < trial.shape.depth; i++)
        must(ferry_lnet_attach(node, slots[i].pieces, trial.shape.pieces,
                               FERRY_LNET_MATCH(.portal = PORTAL, .match_bits = i,
                                                .access = FERRY_LNET_PUT, .handler = on_filled,
                                                .user = &slots[i]),
                               &buffer));
    return name_and_version();
}

static void start(struct slot *slot)
{
    put(NULL, 0, slot->index, slot->offset);
}

const struct contender contender = {
    .serve = serve,
    .connect = connect_client,
    .start = start,
    .progress = progress,
};

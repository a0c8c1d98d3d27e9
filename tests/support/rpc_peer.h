/* A hand-made peer for the rig's client or server, which sends whatever a test tells it to. */
#pragma once

#include "rpc/rdma_header.h"
#include "support/rpc_rig.h"
#include "transport/listener.h"

struct mock_peer {
    struct rig *rig;
    struct ferry_context *context;
    struct listener *listener;
    struct connection *connection;
    struct rpcrdma_greeting greeting; /* none is sent if its sizes are 0 */
    bool is_connected;
    unsigned closes;
    unsigned grant_count;
    struct grant *grants[MAX_LIST_CHUNKS];
    struct iovec granted[MAX_LIST_CHUNKS];

    /* The latest message. */
    unsigned received;
    size_t length;
    uint32_t invalidated;
    struct rpcrdma_header header;
    struct xdr_reader body;
    uint8_t message[RPC_SMALL_MESSAGE];
};

/* Connects to the rig's server, from the client's context. */
struct mock_peer *mock_client_new(struct rig *rig, struct rpcrdma_greeting greeting);
/* Takes the place of the rig's server, and gives the rig a new client. */
struct mock_peer *mock_server_new(struct rig *rig, struct rpcrdma_greeting greeting);
void mock_peer_free(struct mock_peer *peer);

/* Opens memory to the other side, until the peer is freed. */
struct segment mock_grant(struct mock_peer *peer, void *memory, size_t length, unsigned access);
void mock_send_bytes(struct mock_peer *peer, const void *data, size_t length, uint32_t invalidate);
void mock_send(struct mock_peer *peer, const struct rpcrdma_header *header, const void *body,
               size_t length, uint32_t invalidate);
/* Waits for one more message. */
void mock_receive(struct mock_peer *peer);

/* Writes a whole call of the test program, without credentials. Returns the bulk's position. */
size_t put_test_call(struct xdr_writer *out, uint32_t xid, struct shape shape, bool with_bulk);

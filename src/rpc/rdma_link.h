/* What client and server do alike on an RDMA connection. */
#pragma once

#include "rpc/parts.h"
#include "rpc/rdma_header.h"
#include "transport/connection.h"

/* The largest message that this side sends or receives, as its greeting states it. */
uint32_t rpcrdma_message_size(const struct connection *connection);

/* For connection_events.greet. */
size_t rpcrdma_greet(const struct connection *connection, bool remote_invalidation,
                     uint8_t *greeting);

/* Sends an encoded transport header and the message, if any. They must fit the inline threshold. */
void rpcrdma_send(struct connection *connection, const struct xdr_writer *header,
                  const struct parts *message, uint32_t invalidate);

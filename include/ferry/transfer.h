/*
 * Messages, grants and one-sided transfers: the parts from which to build your own protocol.
 *
 * One side grants a buffer and sends its descriptor in a message. The other reads or writes through
 * the descriptor and answers. The first then revokes the grant, and has the buffer to itself again.
 *
 * A peer that uses a revoked or wrong descriptor moves no byte, and resets the connection. Whatever
 * was in progress on it then fails with -ECONNRESET, and can be retried after ferry_reconnect().
 */
#ifndef FERRY_TRANSFER_H
#define FERRY_TRANSFER_H

#include <ferry/ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ferry_listener;
struct ferry_request; /* a peer that wants to connect */
struct ferry_connection;
struct ferry_grant;

/* Connecting. Results that are passed by pointer are set when the operation succeeds. */

/* A port of 0 picks a free one. */
int ferry_listen(struct ferry_context *context, uint16_t port,
                 const struct ferry_listen_options *options, struct ferry_listener **listener);
uint16_t ferry_listener_port(const struct ferry_listener *listener);
/* Waits for a peer. Only the op's own time limit applies. */
int ferry_listener_next(struct ferry_listener *listener, struct ferry_request **request,
                        struct ferry_op *op);
/* Waiting ops end with -ECANCELED. Connections go on. NULL is harmless. */
void ferry_listener_close(struct ferry_listener *listener);

/* Each of these uses the request up, on any thread. To hand a peer over, accept it on another
 * context. */
int ferry_accept(struct ferry_context *context, struct ferry_request *request,
                 struct ferry_connection **connection, struct ferry_op *op);
void ferry_reject(struct ferry_request *request);

/* A host name is looked up before this returns. `depth` is 64 by default, and at most 1024. */
int ferry_connect(struct ferry_context *context, const char *host, uint16_t port,
                  const struct ferry_options *options, struct ferry_connection **connection,
                  struct ferry_op *op);
/* Dials a lost connection again, keeping what is pinned for it. Revoke its grants first; messages
   that have not been received are dropped. */
int ferry_reconnect(struct ferry_connection *connection, struct ferry_op *op);
/*
 * Ends the connection's operations, revokes its grants and frees them and it. It waits up to a
 * second for the peer to take the messages that were sent; only an answer proves that it has. A
 * NULL connection is harmless if op is too. The callbacks of those operations may still use the
 * connection and revoke its grants; a second disconnect fails with -EALREADY.
 */
int ferry_disconnect(struct ferry_connection *connection, struct ferry_op *op);

/* 0 while it works. Else -EPIPE if the peer has disconnected, or -ECONNRESET. */
int ferry_connection_status(const struct ferry_connection *connection);
const char *ferry_connection_device(const struct ferry_connection *connection);
/* The strategy of its latest grant. */
const char *ferry_connection_registration(const struct ferry_connection *connection);
/* Its address, as text that lasts as long as the connection. */
const char *ferry_connection_peer(const struct ferry_connection *connection);

/* Messages. They arrive whole and in order, and after the writes that were started before them.
   Unlike grants and transfers they take only host memory. */

#define FERRY_MAX_MESSAGE 4088

/* Completes once the message has been copied. That waits when `depth` are unreceived, and may
   when more than half as many are. */
int ferry_send(struct ferry_connection *connection, const void *data, size_t length,
               struct ferry_op *op);
/* Copies the message now, to leave with the next poll, or fails with -EAGAIN. Fine in a callback.
 */
int ferry_try_send(struct ferry_connection *connection, const void *data, size_t length);

/* Returns the message's length. One that is too long for `size` stays, and this gives -EMSGSIZE. */
int ferry_receive(struct ferry_connection *connection, void *data, size_t size,
                  struct ferry_op *op);

/* `data` lasts for the call. When the connection is lost it is NULL, and `length` is the error. */
typedef void ferry_message_handler(void *user, struct ferry_connection *connection,
                                   const void *data, int length);
/* Takes each message that no ferry_receive() is waiting for. NULL lets them queue again. */
void ferry_set_message_handler(struct ferry_connection *connection, ferry_message_handler *handler,
                               void *user);

/* Grants. */

enum ferry_direction {
    FERRY_PEER_READS = 1,
    FERRY_PEER_WRITES = 2,
};

#define FERRY_MAX_SEGMENTS 128
#define FERRY_MAX_DESCRIPTOR (4 + 16 * FERRY_MAX_SEGMENTS) /* bytes, encoded */

struct ferry_segment {
    uint32_t key;
    uint32_t length;
    uint64_t address;
};

/* A grant as its peer sees it: segments that together make one range, starting at offset 0. */
struct ferry_descriptor {
    uint32_t count;
    struct ferry_segment segments[FERRY_MAX_SEGMENTS];
};

/*
 * Opens a buffer to the peer. It belongs to Ferry until ferry_revoke() has completed: before that,
 * what the peer wrote may not be in it yet. This waits only if the strategy's pool is used up,
 * or for a GPU.
 */
int ferry_grant(struct ferry_connection *connection, const struct iovec *pieces, size_t count,
                enum ferry_direction direction, struct ferry_grant **grant, struct ferry_op *op);
void ferry_grant_descriptor(const struct ferry_grant *grant, struct ferry_descriptor *descriptor);
/* Takes the access away and frees the grant, whatever the peer does, and also after the connection
   is lost. It cannot be cancelled and has no time limit: it resets the connection rather than wait
   long. It fails with -EIO, but still revokes, if what the peer wrote cannot be brought into a GPU.
   A call that is refused, as with -EDEADLK or -EBUSY, leaves the grant open. */
int ferry_revoke(struct ferry_grant *grant, struct ferry_op *op);

uint64_t ferry_descriptor_length(const struct ferry_descriptor *descriptor);
/* Each returns how many bytes it used: a 32-bit count, then the segments, all big-endian. */
int ferry_descriptor_encode(const struct ferry_descriptor *descriptor, void *bytes, size_t size);
int ferry_descriptor_decode(struct ferry_descriptor *descriptor, const void *bytes, size_t length);

/*
 * Transfers, between pieces of any size and shape and the peer's grant from `offset` on. They
 * return the number of bytes. A write completes when its buffer is free; the peer knows that the
 * bytes are there when it gets a later message. A write that is cancelled, times out or fails
 * resets the connection, so that no such message follows. So does a read, once it has begun.
 */
int64_t ferry_read(struct ferry_connection *connection, const struct iovec *pieces, size_t count,
                   const struct ferry_descriptor *remote, uint64_t offset, struct ferry_op *op);
int64_t ferry_write(struct ferry_connection *connection, const struct iovec *pieces, size_t count,
                    const struct ferry_descriptor *remote, uint64_t offset, struct ferry_op *op);

#ifdef __cplusplus
}
#endif

#endif

/*
 * PUT and GET by portal and match bits, in the wire format of Lustre's network layer (o2iblnd).
 *
 * A node attaches buffers to portals. Any peer that names a buffer's portal and match bits can PUT
 * bytes into it or GET bytes from it, and can reach only those bytes, only for that long.
 *
 * Connections are made on demand. When one is lost, what was in progress on it fails with
 * -ECONNRESET, and the next operation connects again. Nothing is ever sent twice.
 */
#ifndef FERRY_LNET_H
#define FERRY_LNET_H

#include <ferry/ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ferry_lnet; /* a node: one interface, with one NID */
struct ferry_lnet_buffer;

#define FERRY_LNET_PORT 987
#define FERRY_LNET_ANY_PORT (-1) /* a free one is picked */
#define FERRY_LNET_PORTALS 64
#define FERRY_LNET_MAX_DEPTH 255       /* a message returns credits in one byte */
#define FERRY_LNET_MAX_INLINE 3976     /* bytes that travel in a message; more go by RDMA write */
#define FERRY_LNET_MAX_PAYLOAD 1048576 /* bytes in one PUT or GET */

/* NIDs: an IPv4 address and a network, such as "192.0.2.1@o2ib1". */

#define FERRY_LNET_NID_SIZE 40

/* Takes only o2ib networks. The address may be a host name, which is looked up. */
int ferry_lnet_nid_parse(const char *text, uint64_t *nid);
/* Writes a NID of any kind of network, and returns `text`. */
const char *ferry_lnet_nid_format(uint64_t nid, char text[FERRY_LNET_NID_SIZE]);
/* This host's NID on `peer`'s network: the address `source`, or if NULL the one routed there. */
int ferry_lnet_nid_toward(uint64_t peer, const char *source, uint64_t *nid);

/* Nodes. Each answers pings, for as long as its context is polled. */

struct ferry_lnet_options {
    size_t size;
    const char *allow; /* the hosts that may connect to the NID's address; NULL opens no port */
    int port;          /* its own and its peers'; FERRY_LNET_PORT by default */
    const char *device;
    const char *registration;
    /* The most messages in flight to one peer. By default it asks for Lustre's 8, and
       agrees to what a peer asks for. */
    uint32_t depth;
    uint32_t keepalive_ms; /* the longest silence on a connection; 100 s by default */
    bool checksums;        /* send them; those that arrive are always checked */
};
#define FERRY_LNET_OPTIONS(...) FERRY_SIZED(ferry_lnet_options, __VA_ARGS__)

/* The NID's address must be this host's. Peers take a second node with one NID for a restart. */
int ferry_lnet_open(struct ferry_context *context, uint64_t nid,
                    const struct ferry_lnet_options *options, struct ferry_lnet **node);
/*
 * Ends its operations with -ECANCELED, detaches its buffers and frees them and it. It waits up to a
 * second for peers to take what was sent. A NULL node is harmless if op is too.
 */
int ferry_lnet_close(struct ferry_lnet *node, struct ferry_op *op);

uint16_t ferry_lnet_port(const struct ferry_lnet *node);
/* Those that it listens on, such as "shm, iwarp", or "". */
const char *ferry_lnet_devices(const struct ferry_lnet *node);

struct ferry_lnet_peer_info {
    const char *device;
    const char *registration; /* the strategy of the latest grant */
    uint32_t depth;           /* as agreed; so is the next */
    uint32_t fragments;
    uint64_t incarnation; /* when the peer started, in microseconds since 1970 by its clock */
};

/* Fails with -ENOTCONN unless there is a connection to it now. The strings last for good. */
int ferry_lnet_peer(const struct ferry_lnet *node, uint64_t nid, struct ferry_lnet_peer_info *info);

/* Buffers. */

enum ferry_lnet_access {
    FERRY_LNET_PUT = 1,
    FERRY_LNET_GET = 2,
};

/* A peer's PUT or GET has ended. It no longer uses these bytes of the buffer. */
struct ferry_lnet_event {
    struct ferry_lnet_buffer *buffer;
    enum ferry_lnet_access kind;
    int status; /* 0, or an error; a PUT that failed may have changed any of its bytes */
    uint64_t peer;
    uint64_t match_bits;
    uint64_t header_data; /* of a PUT */
    uint32_t offset;
    uint32_t length;
    uint32_t requested; /* more than `length` if it was truncated */
};

/* A PUT is acknowledged after this has returned. */
typedef void ferry_lnet_handler(void *user, const struct ferry_lnet_event *event);

/* A request goes to the oldest buffer that matches it. */
struct ferry_lnet_match {
    size_t size;
    uint32_t portal;
    uint64_t match_bits;
    uint64_t ignore_bits;        /* those in which a request may differ */
    unsigned access;             /* FERRY_LNET_PUT, FERRY_LNET_GET or both */
    uint64_t peer;               /* the only NID that matches; by default any */
    bool truncates;              /* a request that runs past the end is cut short, not refused */
    ferry_lnet_handler *handler; /* may be NULL */
    void *user;
};
#define FERRY_LNET_MATCH(...) FERRY_SIZED(ferry_lnet_match, __VA_ARGS__)

/* The memory must stay until it has been detached. Each request says at what offset it begins. */
int ferry_lnet_attach(struct ferry_lnet *node, const struct iovec *pieces, size_t count,
                      const struct ferry_lnet_match *match, struct ferry_lnet_buffer **buffer);
/*
 * The buffer matches nothing more. This completes, always with 0, once the requests that are using
 * it have ended, and frees it. A cancel or the op's time limit cuts those short.
 */
int ferry_lnet_detach(struct ferry_lnet_buffer *buffer, struct ferry_op *op);

/* Requests. Any number may wait. They leave in order, but may complete in another. */

struct ferry_lnet_request {
    size_t size;
    uint64_t peer;
    uint16_t port; /* where it listens, if not on this node's port */
    uint32_t portal;
    uint64_t match_bits;
    uint32_t offset;      /* in the peer's buffer */
    uint64_t header_data; /* for a PUT's event */
    bool acknowledged;    /* a PUT completes only when the peer has the bytes */
};
#define FERRY_LNET_REQUEST(...) FERRY_SIZED(ferry_lnet_request, __VA_ARGS__)

/*
 * Each returns the number of bytes, after any truncation. If no buffer takes it, a PUT returns 0
 * and a GET fails with -ENODATA. But LNet says nothing about a request of up to
 * FERRY_LNET_MAX_INLINE bytes that it drops: that times out, or if it is a PUT without an
 * acknowledgement, returns its whole length. Cancelling once bytes move resets the connection.
 */
int ferry_lnet_put(struct ferry_lnet *node, const struct iovec *pieces, size_t count,
                   const struct ferry_lnet_request *request, struct ferry_op *op);
int ferry_lnet_get(struct ferry_lnet *node, const struct iovec *pieces, size_t count,
                   const struct ferry_lnet_request *request, struct ferry_op *op);

#define FERRY_LNET_MAX_INTERFACES 247

struct ferry_lnet_ping {
    uint32_t features; /* LNet's bits */
    uint32_t pid;
    uint32_t count;
    struct ferry_lnet_interface {
        uint64_t nid;
        bool is_up;
    } interfaces[FERRY_LNET_MAX_INTERFACES]; /* 0@lo, then the primary one */
};

/* Asks a peer for its interfaces. Of the request, only `peer` and `port` count. */
int ferry_lnet_ping(struct ferry_lnet *node, const struct ferry_lnet_request *request,
                    struct ferry_lnet_ping *answer, struct ferry_op *op);

#ifdef __cplusplus
}
#endif

#endif

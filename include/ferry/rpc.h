/*
 * Call or serve your own ONC RPC program, over RDMA or TCP. ferry.h has the conventions.
 *
 * Arguments and results are XDR that you encode, so their lengths are multiples of 4. Either may
 * end in one more item, the *bulk*: a variable-length opaque, which Ferry encodes and, over RDMA,
 * moves straight from or to your buffer. A call or a reply holds up to FERRY_RPC_MAX_BULK, and
 * 4 KiB more. A caller's bulk may be in GPU memory; nothing else here may.
 */
#ifndef FERRY_RPC_H
#define FERRY_RPC_H

#include <ferry/ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_RPC_MAX_BULK 1048576
#define FERRY_RPC_SMALL_RESULTS 2048

struct ferry_rpc_client;
struct ferry_rpc_server;
struct ferry_rpc_request;

/* Clients. */

/*
 * Connects over RDMA to `port`, or else over TCP to `tcp_port`. Either may be 0, to leave it out.
 * `*client` is set on success. Looking up a host's name blocks, even with an op.
 */
int ferry_rpc_connect(struct ferry_context *context, const char *host, uint16_t port,
                      uint16_t tcp_port, const struct ferry_options *options,
                      struct ferry_rpc_client **client, struct ferry_op *op);
/* Its calls complete with -ECANCELED. NULL is harmless. */
void ferry_rpc_close(struct ferry_rpc_client *client);
/* "shm", "verbs", "iwarp" or "tcp". */
const char *ferry_rpc_device(const struct ferry_rpc_client *client);

/* It is copied, and so are the arguments and the arrays. */
struct ferry_rpc_call {
    size_t size;
    uint32_t program;
    uint32_t version;
    uint32_t procedure;
    const void *arguments;
    size_t arguments_length;
    const struct iovec *bulk_out; /* unless NULL, the bulk argument */
    size_t bulk_out_count;
    void *results;
    size_t results_room;
    /* Unless NULL, room for the bulk result, which comes after exactly `results_room` bytes. A
       reply that ends before it has none. All of the room may change, whatever the result. */
    const struct iovec *bulk_in;
    size_t bulk_in_count;
    size_t *bulk_in_length; /* unless NULL, gets the bulk result's length on success */
};
#define FERRY_RPC_CALL(...) FERRY_SIZED(ferry_rpc_call, __VA_ARGS__)

/*
 * The result is how many bytes went into `results`. If the connection is lost, the call is sent
 * again on a new one until its time is up, so it may run twice unless the server has it as
 * `once_only`. A call that timed out or was cancelled may have run, or may yet.
 *
 * A refusal is -EPROTONOSUPPORT (program or version), -ENOSYS (procedure), -EINVAL (arguments),
 * -EACCES (credentials) or -EIO. Results that do not fit are -EMSGSIZE, or -EIO if the server
 * notices first.
 */
int64_t ferry_rpc_call(struct ferry_rpc_client *client, const struct ferry_rpc_call *call,
                       struct ferry_op *op);

/* Servers. */

/*
 * Runs as a callback, on the thread of the request's context. It must end the request on that
 * thread, now or later, with one reply or refusal. The request lasts until then, even if its
 * connection is lost.
 */
typedef void ferry_rpc_handler(void *user, struct ferry_rpc_request *request);

struct ferry_rpc_program {
    size_t size;
    uint32_t number;
    uint32_t version;
    /* Bit N: procedure N must not run twice, so a resent call gets the first one's reply. */
    uint64_t once_only;
    ferry_rpc_handler *handler; /* for every procedure but 0, the ping, which Ferry answers */
    void *user;
};
#define FERRY_RPC_PROGRAM(...) FERRY_SIZED(ferry_rpc_program, __VA_ARGS__)

/*
 * Serves a program over RDMA, unless the options' device is "tcp". A port of 0 picks a free one.
 * The first context listens, and connections go to each in turn; keep them all polled. This call,
 * and those on the server, belong to the first context's thread.
 */
int ferry_rpc_serve(struct ferry_context *const *contexts, size_t context_count,
                    const struct ferry_rpc_program *program, uint16_t port,
                    const struct ferry_listen_options *options, struct ferry_rpc_server **server);
/* Serves TCP too, on the options' `address`. A `*port` of 0 is replaced by a free one. */
int ferry_rpc_serve_tcp(struct ferry_rpc_server *server, uint16_t *port);
uint16_t ferry_rpc_server_port(const struct ferry_rpc_server *server);
/*
 * Stops listening, closes the connections and frees the server. It completes once every request
 * has ended, whatever the op's time limit. All the contexts must be polled until then. A NULL
 * server is harmless if op is too.
 */
int ferry_rpc_server_close(struct ferry_rpc_server *server, struct ferry_op *op);

/* Requests. What they point to lasts until they end, and any thread may use it meanwhile. */

uint32_t ferry_rpc_procedure(const struct ferry_rpc_request *request);
struct ferry_context *ferry_rpc_context(const struct ferry_rpc_request *request);
/* Who the caller says it is. Returns false if it does not say. */
bool ferry_rpc_caller(const struct ferry_rpc_request *request, uint32_t *uid, uint32_t *gid);
/* All of the arguments, the bulk included. They are aligned to 4 bytes. */
const void *ferry_rpc_arguments(const struct ferry_rpc_request *request, size_t *length);
/* The bytes of the bulk that comes after `offset` bytes of arguments, or NULL if there is none. */
const void *ferry_rpc_bulk_argument(const struct ferry_rpc_request *request, size_t offset,
                                    size_t *length);

typedef void ferry_rpc_reserved(void *user, struct ferry_rpc_request *request, void *memory);

/*
 * Once for a request: gets memory in which to build a large reply. `ready` is called at once, or
 * when earlier replies have left; with NULL if `size` is more than a reply holds, or memory has run
 * out. The memory is not cleared.
 */
void ferry_rpc_reserve(struct ferry_rpc_request *request, size_t size, ferry_rpc_reserved *ready,
                       void *user);

/*
 * These end the request. Results of up to FERRY_RPC_SMALL_RESULTS bytes are copied. Longer ones
 * must lie in the reserved memory and be followed by no bulk; the bulk must lie there too.
 * Otherwise the result is -EINVAL, and the caller gets -EIO.
 */
int ferry_rpc_reply(struct ferry_rpc_request *request, const void *results, size_t length);
int ferry_rpc_reply_with_bulk(struct ferry_rpc_request *request, const void *results, size_t length,
                              const void *bulk, size_t bulk_length);
/* The caller gets -ENOSYS (no such procedure) or -EINVAL (bad arguments); for any other, -EIO. */
void ferry_rpc_refuse(struct ferry_rpc_request *request, int error);

#ifdef __cplusplus
}
#endif

#endif

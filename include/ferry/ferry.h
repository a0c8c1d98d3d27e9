/*
 * Ferry: storage I/O over RDMA, in user space. This header has what every protocol shares.
 *
 * The promise. While an operation runs, the peer can reach only its bytes, in its direction. Once
 * the buffer is handed back, for any reason, the peer can neither read nor write it.
 *
 * Errors. A call that fails returns a negative errno, and ferry_error() then has one line that
 * names the cause.
 *
 * Blocking or not. A call that may have to wait takes a `struct ferry_op *` last. With NULL it
 * blocks and returns its result. With an op it returns 0 at once, and the op later completes
 * exactly once with that result; or it refuses with a negative errno, and the op stays idle.
 * Buffers belong to Ferry until completion. Arrays of pieces and strings are copied.
 *
 * Threads. A context, and all that is made from it, belongs to one thread at a time, unless a call
 * says otherwise. Callbacks run only inside ferry_poll() and the blocking calls. They may call
 * anything that does not block; a blocking call fails there with -EDEADLK.
 */
#ifndef FERRY_FERRY_H
#define FERRY_FERRY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ferry_instance; /* what threads share: adapters, regions and memory budgets */
struct ferry_context;  /* one thread's event loop and connections */
struct ferry_op;       /* carries one operation at a time; reusable */
struct ferry_region;   /* memory declared long-lived */

const char *ferry_version(void);

/* Describes this thread's latest failure, or in a callback the failure that it was passed. */
const char *ferry_error(void);

/* Says which devices were tried and why connections ended. Set it before starting threads. */
typedef void ferry_log_handler(void *user, const char *line);
void ferry_set_log(ferry_log_handler *handler, void *user);

/*
 * Options. In every options structure zero is the default, and so is a NULL structure. `size` lets
 * it grow; the macro beside it fills that in: FERRY_OPTIONS(.device = "iwarp").
 */
#define FERRY_SIZED(type, ...) (&(struct type){.size = sizeof(struct type), __VA_ARGS__})

/* How to reach a peer. */
struct ferry_options {
    size_t size;
    const char *device; /* "auto", "shm", "verbs", "iwarp"; for RPC and NFS also "tcp" */
    const char
        *registration;    /* "auto", "fastreg", "window", "fmr", "register", "bounce", "global" */
    const char *source;   /* the local address, which picks the adapter */
    uint32_t depth;       /* messages or calls in flight on a connection */
    uint32_t connections; /* for a file client */
    const char *nfs_version; /* for a file client: "auto", "3" or "4.1" */
};
#define FERRY_OPTIONS(...) FERRY_SIZED(ferry_options, __VA_ARGS__)

/* Whom to accept. By default no port is opened: only this user on this host can connect, by shm. */
struct ferry_listen_options {
    size_t size;
    const char *address; /* the local address on which to open the port; needs `allow` */
    const char *allow;   /* addresses and networks, such as "192.0.2.0/24, ::1" */
    const char *device;  /* "auto" is every device that there is */
    const char *registration;
    uint32_t depth;
};
#define FERRY_LISTEN_OPTIONS(...) FERRY_SIZED(ferry_listen_options, __VA_ARGS__)

/* Instances. A program with one context needs none of its own. */

struct ferry_instance_options {
    size_t size;
    size_t pin_budget;    /* bytes pinned on adapters; by default what RLIMIT_MEMLOCK allows */
    size_t buffer_budget; /* bytes of pooled bulk buffers; 32 MiB by default */
    bool strict;          /* software devices keep to an adapter's rules; also FERRY_STRICT=1 */
};
#define FERRY_INSTANCE_OPTIONS(...) FERRY_SIZED(ferry_instance_options, __VA_ARGS__)

int ferry_instance_new(const struct ferry_instance_options *options,
                       struct ferry_instance **instance);
/* It lives on until its last context is freed, and then releases any regions that are left. */
void ferry_instance_free(struct ferry_instance *instance);

/* Contexts. */

struct ferry_context_options {
    size_t size;
    struct ferry_instance *instance; /* by default a new one */
    uint32_t timeout_ms;             /* each operation's time limit; 60 s by default */
    bool never_spin;                 /* sleep at once when idle, at some cost in latency */
};
#define FERRY_CONTEXT_OPTIONS(...) FERRY_SIZED(ferry_context_options, __VA_ARGS__)

int ferry_context_new(const struct ferry_context_options *options, struct ferry_context **context);
/* Close what was made from it first, and free its ops. Not from a callback. NULL is harmless. */
void ferry_context_free(struct ferry_context *context);
struct ferry_instance *ferry_context_instance(const struct ferry_context *context);

/*
 * Sends what is queued, handles what has arrived and runs callbacks. If there was nothing, it waits
 * for up to `timeout_ms` (-1: no limit), a signal or ferry_wake(). Returns 1 if anything happened,
 * else 0.
 */
int ferry_poll(struct ferry_context *context, int timeout_ms);

/*
 * For your own event loop. Just before each sleep call ferry_prepare_sleep(), then sleep until the
 * descriptor is readable or the milliseconds that it returned have passed (-1: no limit), then call
 * ferry_poll(context, 0).
 */
int ferry_context_fd(const struct ferry_context *context);
int ferry_prepare_sleep(struct ferry_context *context);

/* From any thread or a signal handler: makes the current or the next ferry_poll() return. */
void ferry_wake(struct ferry_context *context);
/* From any thread: has the context's thread call `function`, as a callback. */
int ferry_post(struct ferry_context *context, void (*function)(void *user), void *user);

/* Operations. */

#define FERRY_NO_TIMEOUT UINT32_MAX

/* The op is idle again when this runs, so it may be reused or freed here. */
typedef void ferry_callback(void *user, struct ferry_op *op, int64_t result);

/* Without a callback, completions go to ferry_collect() or ferry_op_wait(). */
int ferry_op_new(struct ferry_context *context, ferry_callback *callback, void *user,
                 struct ferry_op **op);
/* The op must not be running. NULL is harmless. */
void ferry_op_free(struct ferry_op *op);

/* For the op's later operations; 0 is the context's limit. They end with -ETIMEDOUT. */
void ferry_op_set_timeout(struct ferry_op *op, uint32_t timeout_ms);

/* Ends the operation soon, with -ECANCELED unless it finished first. It still completes. */
void ferry_op_cancel(struct ferry_op *op);

/* Blocks until the op has completed, and returns its result. */
int64_t ferry_op_wait(struct ferry_op *op);

/* Takes up to `room` completed ops that have no callback, waiting as ferry_poll() does for one. */
int ferry_collect(struct ferry_context *context, struct ferry_op **ops, int room, int timeout_ms);

int64_t ferry_op_result(const struct ferry_op *op);
/* Why its last operation failed, or "". */
const char *ferry_op_error(const struct ferry_op *op);
void *ferry_op_user(const struct ferry_op *op);

/*
 * Regions. Any memory works in any call, but an adapter pins a region once, where other memory is
 * pinned or copied each time. Declaring one opens it to no peer. Any thread may use these calls.
 */

/* The memory must stay mapped as it is until released, and may not overlap another region. */
int ferry_region_declare(struct ferry_instance *instance, void *base, size_t length,
                         struct ferry_region **region);
/* Zeroed, page-aligned memory, which ferry_region_release() frees. */
int ferry_region_allocate(struct ferry_instance *instance, size_t length,
                          struct ferry_region **region);
void *ferry_region_base(const struct ferry_region *region);
/*
 * Fails with -EBUSY while an adapter is using the region, or while the "global" strategy has it
 * open on a connection of any context but `context`, which is this thread's or NULL.
 */
int ferry_region_release(struct ferry_region *region, struct ferry_context *context);

/* Counters. Any thread may read them. */

/* NULL past the last. */
const char *ferry_counter_name(unsigned index);
/* The context's count, or -ENOENT for an unknown name. */
int64_t ferry_counter(const struct ferry_context *context, const char *name);

/* What this host offers. */

struct ferry_device_info {
    const char *device;      /* "shm", "verbs" or "iwarp" */
    const char *adapter;     /* such as "mlx5_0", or "" */
    const char *unavailable; /* why it cannot be used, or NULL; then the rest is empty */
    const char *strategies;  /* parted by ", " */
    uint64_t max_transfer;   /* bytes in one work request; Ferry splits larger transfers */
    uint32_t max_pieces;     /* pieces in one work request, likewise */
    uint32_t message_size;
};

/* Calls `visit` for each device and adapter. The strings last for that call. */
int ferry_list_devices(struct ferry_context *context,
                       void (*visit)(void *user, const struct ferry_device_info *info), void *user);

#ifdef __cplusplus
}
#endif

#endif

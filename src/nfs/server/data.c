/*
 * GETATTR, READ, WRITE and COMMIT. For a file in use the first three run on the event loop, in
 * batches, and go to a worker only for the disk. Their bodies are the way for all other cases.
 */
#include "nfs/server/procedures.h"

#include <fcntl.h>
#include <unistd.h>

/* A write that took this long was made to wait for the disk. */
#define STALL_TIME (50 * MILLISECOND)

static struct xdr_writer *begin_results(struct call *call)
{
    xdr_put_u32(&call->request->results, NFS3_OK);
    return &call->request->results;
}

static void go_uncached(struct call *call)
{
    call_drop_file(call);
    if (call->request->procedure == NFS3_READ)
        call_run_body_with_memory(call, max_size(call->count, 1));
    else
        call_run_body(call);
}

static void join_batch(struct call *call, enum file_use use)
{
    call->file = open_files_join(&call->station->files, &call->handle, use, &call->link);
    if (UNLIKELY(!call->file))
        go_uncached(call);
}

/* Ends the call if its arguments were bad. */
static bool refuses_garbage(struct call *call)
{
    const bool is_garbage = call->request->arguments.failed;

    if (UNLIKELY(is_garbage))
        call_finish(call, -EINVAL);
    return is_garbage;
}

static int examine(const struct call *call, int fd, struct nfs_attributes *attributes)
{
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_negative(-errno);
    *attributes = attributes_of(&status, &call->handle);
    return 0;
}

/* Runs `work` on a descriptor that is opened for it. */
static int with_data(struct call *call, const struct object *object, int access,
                     int (*work)(struct call *call, int fd))
{
    const int fd = export_open_data(call_export(call), object, access);

    if (fd < 0)
        return fd;
    const int status = work(call, fd);
    close(fd);
    return status;
}

/* GETATTR */

void start_getattr(struct call *call)
{
    join_batch(call, FILE_TO_EXAMINE);
}

int serve_getattr(struct call *call, struct object *object, UNUSED struct xdr_reader *in,
                  struct xdr_writer *out)
{
    const struct nfs_attributes attributes = attributes_of(&object->status, &object->handle);

    call_put_attributes(call, out, &attributes);
    return 0;
}

static void getattr_open_file(struct call *call)
{
    call_put_attributes(call, begin_results(call), &call->file->attributes);
    call_finish(call, 0);
}

/* READ */

void start_read(struct call *call)
{
    struct xdr_reader *const in = &call->request->arguments;

    call->offset = xdr_get_u64(in);
    call->count = (uint32_t)min_size(xdr_get_u32(in), RPC_MAX_BULK);
    call->bulk = 0;
    if (!refuses_garbage(call))
        join_batch(call, FILE_TO_READ);
}

static void stop_at_end(struct call *call, uint64_t size)
{
    const uint64_t left = size > call->offset ? size - call->offset : 0;

    if (call->count > left)
        call->count = (uint32_t)left;
}

/* Linux's client misplaces the data of a reply that has no attributes. */
static void put_read(const struct call *call, struct xdr_writer *out,
                     const struct nfs_attributes *attributes)
{
    xdr_put_bool(out, true);
    call_put_attributes(call, out, attributes);
    xdr_put_u32(out, call->bulk);
    xdr_put_bool(out, call->offset + call->bulk >= attributes->size);
}

/* Reads whatever `memory` still lacks. */
static int read_rest(struct call *call, int fd)
{
    struct nfs_attributes attributes;

    while (call->bulk < call->count) {
        const int got = checked(pread(fd, call->memory + call->bulk, call->count - call->bulk,
                                      (off_t)(call->offset + call->bulk)));

        if (got < 0)
            return got;
        if (got == 0)
            break;
        call->bulk += (uint32_t)got;
    }
    const int status = examine(call, fd, &attributes);
    if (status == 0)
        put_read(call, &call->request->results, &attributes);
    return status;
}

int serve_read(struct call *call, struct object *object, UNUSED struct xdr_reader *in,
               UNUSED struct xdr_writer *out)
{
    stop_at_end(call, (uint64_t)object->status.st_size);
    return with_data(call, object, O_RDONLY, read_rest);
}

static int read_rest_of_open_file(struct call *call)
{
    return read_rest(call, call->file->fd);
}

static void finish_read(struct call *call)
{
    put_read(call, begin_results(call), &call->file->attributes);
    call_finish(call, 0);
}

static void read_into(struct rpc_request *request, uint8_t *memory)
{
    struct call *const call = call_of(request);
    const struct open_file *const file = call->file;

    if (!memory) {
        call_finish(call, -ENOMEM);
        return;
    }
    call->memory = memory;
    if (file->can_try_reading) {
        const struct iovec piece = {memory, call->count};
        const ssize_t got = preadv2(file->fd, &piece, 1, (off_t)call->offset,
                                    file->volume.is_in_memory ? 0 : RWF_NOWAIT);

        call->bulk = got > 0 ? (uint32_t)got : 0;
    }
    if (call->bulk == call->count)
        finish_read(call);
    else
        call_run(call, LANE_DATA, read_rest_of_open_file);
}

/* A range that was only partly in memory is read again, whole. */
static void end_streaming(struct rpc_request *request, size_t moved)
{
    struct call *const call = call_of(request);

    if (UNLIKELY(moved < call->count)) {
        rpc_reserve(request, call->count, read_into);
        return;
    }
    call->bulk = call->count;
    put_read(call, begin_results(call), &call->file->attributes);
    call_drop_file(call);
    station_count(call->station, SERVER_BYTES_READ, moved);
    rpc_reply_with_streamed(request, moved);
}

static void read_open_file(struct call *call)
{
    const struct open_file *const file = call->file;
    const struct file_range range = {file->fd, file->volume.is_in_memory, call->offset};

    stop_at_end(call, file->attributes.size);
    if (call->count == 0)
        finish_read(call);
    else if (!file->can_try_reading ||
             !rpc_stream_file(call->request, range, call->count, end_streaming))
        rpc_reserve(call->request, call->count, read_into);
}

/* WRITE */

void start_write(struct call *call)
{
    struct xdr_reader *const in = &call->request->arguments;

    call->offset = xdr_get_u64(in);
    call->count = xdr_get_u32(in);
    call->stability = xdr_get_u32(in);
    const struct xdr_bytes data = xdr_get_bytes(in, RPC_MAX_BULK);
    call->data = data.data;
    if (data.length != call->count || call->stability > NFS3_FILE_SYNC)
        xdr_reject(in);
    if (refuses_garbage(call))
        return;
    if (call->offset > (uint64_t)INT64_MAX - call->count)
        call_finish(call, -EFBIG);
    else if (call->stability == NFS3_UNSTABLE)
        join_batch(call, FILE_TO_WRITE);
    else
        call_run_body(call);
}

/* If the disk fills part-way, `count` becomes what was written; the client's next try learns why.
 */
static int write_data(struct call *call, int fd)
{
    uint32_t written = 0;

    call->verifier = flusher_verifier(call_flusher(call));
    while (written < call->count) {
        const int put = checked(pwrite(fd, call->data + written, call->count - written,
                                       (off_t)(call->offset + written)));

        if (put <= 0 && written == 0)
            return put < 0 ? put : -EIO;
        if (put <= 0)
            break;
        written += (uint32_t)put;
    }
    call->count = written;
    return 0;
}

/* wcc_data, as call_put_wcc() has it. */
static void put_changed(const struct call *call, struct xdr_writer *out,
                        const struct nfs_attributes *attributes)
{
    xdr_put_bool(out, false);
    xdr_put_bool(out, true);
    call_put_attributes(call, out, attributes);
}

static void put_write(const struct call *call, struct xdr_writer *out,
                      const struct nfs_attributes *attributes, enum nfs3_stability stability)
{
    put_changed(call, out, attributes);
    xdr_put_u32(out, call->count);
    xdr_put_u32(out, stability);
    xdr_put_u64(out, call->verifier);
}

static int write_and_encode(struct call *call, int fd, enum nfs3_stability stability)
{
    struct nfs_attributes attributes;
    int status = write_data(call, fd);

    if (status == 0 && stability != NFS3_UNSTABLE)
        status = flush_file(call_flusher(call), fd, handle_file_id(&call->handle));
    if (status == 0)
        status = examine(call, fd, &attributes);
    if (status == 0)
        put_write(call, &call->request->results, &attributes, stability);
    return status;
}

static int write_stably(struct call *call, int fd)
{
    return write_and_encode(call, fd, NFS3_FILE_SYNC);
}

/* No descriptor stays open to learn of a failure later, so even an unstable write is flushed. */
int serve_write(struct call *call, struct object *object, UNUSED struct xdr_reader *in,
                UNUSED struct xdr_writer *out)
{
    return with_data(call, object, O_WRONLY, write_stably);
}

static int write_on_worker(struct call *call)
{
    return write_and_encode(call, call->file->fd, NFS3_UNSTABLE);
}

static void write_open_file(struct open_file *file, struct list *batch)
{
    const int64_t began = clock_coarse();
    struct list written;

    list_init(&written);
    file->is_dirty = true;
    while (!list_is_empty(batch)) {
        struct call *const call = LIST_TAKE(batch, struct call, link);

        if (UNLIKELY(file->is_stalled || !file->volume.is_local)) {
            call_run(call, LANE_DATA, write_on_worker);
            continue;
        }
        call->status = write_data(call, file->fd);
        list_append(&written, &call->link);
        file->is_stalled = clock_coarse() - began > STALL_TIME;
    }
    if (list_is_empty(&written))
        return;
    const int status =
        examine(LIST_HEAD_OF(&written, struct call, link), file->fd, &file->attributes);
    while (!list_is_empty(&written)) {
        struct call *const call = LIST_TAKE(&written, struct call, link);

        put_write(call, begin_results(call), &file->attributes, NFS3_UNSTABLE);
        call_finish(call, call->status < 0 ? call->status : status);
    }
}

void serve_open_file(struct open_file *file, struct list *batch, bool is_usable)
{
    if (is_usable && file->use == FILE_TO_WRITE)
        write_open_file(file, batch);
    while (!list_is_empty(batch)) {
        struct call *const call = LIST_TAKE(batch, struct call, link);

        if (UNLIKELY(!is_usable))
            go_uncached(call);
        else if (file->use == FILE_TO_READ)
            read_open_file(call);
        else
            getattr_open_file(call);
    }
}

/* COMMIT */

/*
 * The descriptor that did the writing is sure to learn of a failure. It is closed afterwards, since
 * a program cannot be run while it is open for writing.
 */
void start_commit(struct call *call)
{
    call->offset = xdr_get_u64(&call->request->arguments);
    call->count = xdr_get_u32(&call->request->arguments);
    if (refuses_garbage(call))
        return;
    call->file = open_files_take(&call->station->files, &call->handle, FILE_TO_WRITE);
    if (call->file && call->file->references == 1)
        call->file->is_dirty = false;
    call_run_body(call);
}

static int commit(struct call *call, int fd)
{
    struct nfs_attributes attributes;
    int status = flush_file(call_flusher(call), fd, handle_file_id(&call->handle));

    if (status == 0)
        status = examine(call, fd, &attributes);
    if (status < 0)
        return status;
    put_changed(call, &call->request->results, &attributes);
    xdr_put_u64(&call->request->results, flusher_verifier(call_flusher(call)));
    return 0;
}

int serve_commit(struct call *call, struct object *object, UNUSED struct xdr_reader *in,
                 UNUSED struct xdr_writer *out)
{
    if (call->file)
        return commit(call, call->file->fd);
    const int status = with_data(call, object, O_RDONLY, commit);
    return status == -EACCES ? with_data(call, object, O_WRONLY, commit) : status;
}

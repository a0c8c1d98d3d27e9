/* Writing from a file, without CRC. Each frame is a whole RDMA Write, so any can be the last. */
#include "device/iwarp/iwarp.h"

#include <signal.h>
#include <sys/sendfile.h>
#include <unistd.h>

#define FRAME_OVERHEAD (TAGGED_HEADER_SIZE + MAX_TRAILER_SIZE)
/* Below this, sharing one send with the rest of the batch beats saving the copy. */
#define SENDFILE_LEAST (24 * KIB)

/* The same on every architecture but Alpha and MIPS; glibc has no wrapper. */
#define CACHESTAT_NUMBER 451

enum progress {
    PROGRESS_MORE,
    PROGRESS_ENDED, /* the file has no more to give without a disk */
    PROGRESS_BLOCKED,
};

static void put_header(struct output *out, const struct work *work, size_t length)
{
    const struct fpdu_header header = {
        .opcode = OPCODE_WRITE,
        .is_last = true,
        .length = (uint32_t)length,
        .key = work->remote_key,
        .address = work->remote_address,
    };

    out->used += fpdu_encode_header(&header, out->buffer + out->used);
}

static void put_zeros(struct output *out, size_t length)
{
    memset(out->buffer + out->used, 0, length);
    out->used += length;
}

static enum progress copy_frame(struct iwarp_qp *qp, struct work *work, size_t length)
{
    struct output *const out = &qp->out;

    if (!iwarp_make_room(qp, length + FRAME_OVERHEAD))
        return PROGRESS_BLOCKED;
    const size_t count =
        soft_file_read(work, 0, out->buffer + out->used + TAGGED_HEADER_SIZE, length);
    if (count > 0) {
        put_header(out, work, count);
        out->used += count;
        put_zeros(out, fpdu_trailer_size(count));
        soft_file_advance(work, count);
    }
    return count == length ? PROGRESS_MORE : PROGRESS_ENDED;
}

/* Sends the payload that the latest header announced. */
static enum progress pay_frame(struct iwarp_qp *qp, struct work *work)
{
    struct output *const out = &qp->out;
    off_t offset = (off_t)work->file.offset;

    if (!iwarp_send_batch(qp, MSG_MORE))
        return PROGRESS_BLOCKED;
    const ssize_t count = sendfile(qp->socket.fd, work->file.fd, &offset, out->file_bytes_owed);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) {
        iwarp_wait_for_room(qp);
        return PROGRESS_BLOCKED;
    }
    if (count > 0) {
        soft_file_advance(work, (size_t)count);
        out->file_bytes_owed -= (size_t)count;
        if (out->file_bytes_owed > 0)
            return PROGRESS_MORE;
    }
    /* If the file has shrunk, zeros complete the frame, and `moved` does not count them. */
    if (!iwarp_make_room(qp, out->file_bytes_owed + out->file_trailer_size))
        return PROGRESS_BLOCKED;
    put_zeros(out, out->file_bytes_owed + out->file_trailer_size);
    out->file_bytes_owed = 0;
    return count > 0 ? PROGRESS_MORE : PROGRESS_ENDED;
}

static enum progress announce_frame(struct iwarp_qp *qp, const struct work *work)
{
    const size_t length = iwarp_frame_length(work->local.length);

    if (!iwarp_make_room(qp, FRAME_OVERHEAD))
        return PROGRESS_BLOCKED;
    put_header(&qp->out, work, length);
    qp->out.file_bytes_owed = length;
    qp->out.file_trailer_size = fpdu_trailer_size(length);
    return PROGRESS_MORE;
}

static enum progress copy_frames(struct iwarp_qp *qp, struct work *work)
{
    enum progress progress = PROGRESS_MORE;

    while (progress == PROGRESS_MORE && work->local.length > 0)
        progress = copy_frame(qp, work, iwarp_frame_length(work->local.length));
    return progress;
}

static enum progress send_frames(struct iwarp_qp *qp, struct work *work)
{
    enum progress progress = PROGRESS_MORE;

    while (progress == PROGRESS_MORE && work->local.length > 0)
        progress = qp->out.file_bytes_owed > 0 ? pay_frame(qp, work) : announce_frame(qp, work);
    return progress;
}

/* sendfile() has no MSG_NOSIGNAL, so the signal is held back and then swallowed. */
static enum progress send_frames_without_sigpipe(struct iwarp_qp *qp, struct work *work)
{
    const struct timespec no_wait = {0};
    sigset_t pipe_only;
    sigset_t before;

    sigemptyset(&pipe_only);
    sigaddset(&pipe_only, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_only, &before);
    const enum progress progress = send_frames(qp, work);
    if (progress != PROGRESS_MORE)
        sigtimedwait(&pipe_only, NULL, &no_wait);
    if (!sigismember(&before, SIGPIPE))
        pthread_sigmask(SIG_UNBLOCK, &pipe_only, NULL);
    return progress;
}

/* By cachestat(2), which Linux has since 6.5, and refuses for a file that we may not write. */
static bool is_in_page_cache(const struct file_range *file, size_t length)
{
    const size_t page = (size_t)getpagesize();
    const uint64_t range[] = {file->offset, length};
    struct {
        uint64_t cached, dirty, writeback, evicted, recently_evicted;
    } pages;

    return syscall(CACHESTAT_NUMBER, file->fd, range, &pages, 0) == 0 &&
           pages.cached * page >= file->offset % page + length;
}

/* sendfile() cannot be told not to wait. Reading the last byte shows that the file is long enough,
   and that any reading ahead has finished. */
static bool may_sendfile(const struct work *work)
{
    uint8_t last_byte;

    return work->local.length >= SENDFILE_LEAST &&
           (work->file.is_in_memory || is_in_page_cache(&work->file, work->local.length)) &&
           soft_file_read(work, work->local.length - 1, &last_byte, 1) == 1;
}

bool iwarp_transmit_file(struct soft_qp *base, struct work *work)
{
    struct iwarp_qp *const qp = iwarp_qp_of(base);

    if (qp->out.is_blocked)
        return false;
    const bool sends = qp->out.file_bytes_owed > 0 || may_sendfile(work);
    return (sends ? send_frames_without_sigpipe(qp, work) : copy_frames(qp, work)) !=
           PROGRESS_BLOCKED;
}

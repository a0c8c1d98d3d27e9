/*
 * The send queue. The engine carries out sends, writes and reads. This adds what verbs has beyond
 * it: local keys, fences, binds and invalidations in their turn, and completions in order.
 */
#include "preload/objects.h"

struct send {
    struct posted_send posted;
    struct queue_pair *qp;
    struct ibv_wc completion;
    unsigned flags;
    bool is_done;
    uint32_t count; /* of its entries */
    struct ibv_sge *entries;
    struct iovec *pieces;
    uint8_t *inline_data;
    struct ibv_mw *window;
    struct ibv_mw_bind_info range;
};

static struct send *send_at(const struct send_queue *queue, uint32_t number)
{
    return &queue->sends[number & queue->mask];
}

/* In strict mode, as on an adapter, only a signalled request frees the room of those before it. */
static void report_in_order(struct queue_pair *qp)
{
    struct send_queue *const queue = &qp->sends;

    while (queue->completed != queue->issued && send_at(queue, queue->completed)->is_done) {
        const struct send *const send = send_at(queue, queue->completed++);
        const bool is_reported =
            (send->flags & IBV_SEND_SIGNALED) || send->completion.status != IBV_WC_SUCCESS;

        if (is_reported && !qp->is_silent)
            cq_add(qp->verbs.send_cq, &send->completion, false);
        if (is_reported || !settings.is_strict)
            queue->freed = queue->completed;
    }
}

/* One that the engine has flushed waits for sends_flush(), which knows why. */
static void on_completion(struct task *task)
{
    struct send *const send = CONTAINER_OF(task, struct send, posted.work.completion);

    if (send->posted.work.status < 0)
        return;
    send->is_done = true;
    if (send->completion.opcode == IBV_WC_RDMA_READ)
        send->qp->sends.reads--;
    sends_issue(send->qp);
}

int send_queue_init(struct queue_pair *qp)
{
    struct send_queue *const queue = &qp->sends;
    const size_t width = qp->capacity.max_send_sge;
    size_t size = 1;

    if (qp->capacity.max_send_wr > MAX_QUEUE_DEPTH || width > verbs_limits().pieces ||
        qp->capacity.max_inline_data > MAX_INLINE)
        return fail(-EINVAL,
                    "a send queue holds at most %d requests of %u pieces or %d inline bytes",
                    MAX_QUEUE_DEPTH, verbs_limits().pieces, MAX_INLINE);
    while (size < qp->capacity.max_send_wr)
        size *= 2;
    queue->mask = (uint32_t)size - 1;
    queue->sends = calloc(size, sizeof *queue->sends);
    queue->entries = calloc(size * width, sizeof *queue->entries);
    queue->pieces = calloc(size * width, sizeof *queue->pieces);
    queue->inline_data = malloc(size * qp->capacity.max_inline_data + 1);
    if (!queue->sends || !queue->entries || !queue->pieces || !queue->inline_data)
        return fail_no_memory();
    for (size_t i = 0; i < size; i++) {
        struct send *const send = &queue->sends[i];

        send->qp = qp;
        send->entries = queue->entries + i * width;
        send->pieces = queue->pieces + i * width;
        send->inline_data = queue->inline_data + i * qp->capacity.max_inline_data;
        task_init(&send->posted.work.completion, on_completion);
    }
    return 0;
}

void send_queue_free(struct send_queue *queue)
{
    free(queue->sends);
    free(queue->entries);
    free(queue->pieces);
    free(queue->inline_data);
}

static void copy_inline(struct send *send, const struct ibv_send_wr *request)
{
    for (size_t i = 0, used = 0; i < (size_t)request->num_sge; used += request->sg_list[i++].length)
        if (request->sg_list[i].length > 0)
            memcpy(send->inline_data + used, (const void *)(uintptr_t)request->sg_list[i].addr,
                   request->sg_list[i].length);
    send->pieces[0] = (struct iovec){send->inline_data, send->completion.byte_len};
}

static int load_payload(struct send *send, const struct ibv_send_wr *request, uint32_t max_pieces)
{
    const bool is_inline = send->flags & IBV_SEND_INLINE;
    const uint32_t max_length =
        is_inline ? send->qp->capacity.max_inline_data : verbs_limits().message_size;
    uint64_t length = 0;

    if ((uint32_t)request->num_sge > max_pieces)
        return fail(-EINVAL, "a request has %d pieces, and may have %u", request->num_sge,
                    max_pieces);
    for (int i = 0; i < request->num_sge; i++)
        length += request->sg_list[i].length;
    if (length > max_length)
        return fail(-EINVAL, "a request has over the %u bytes that it may%s", max_length,
                    is_inline ? " have inline" : "");
    send->completion.byte_len = (uint32_t)length;
    if (is_inline)
        copy_inline(send, request);
    for (; !is_inline && send->count < (uint32_t)request->num_sge; send->count++)
        send->entries[send->count] = request->sg_list[send->count];
    return 0;
}

static void aim(struct send *send, enum ibv_wc_opcode opcode, enum work_kind kind, uint32_t key,
                uint64_t address)
{
    send->completion.opcode = opcode;
    send->posted.work.kind = kind;
    send->posted.work.remote_key = key;
    send->posted.work.remote_address = address;
}

static int load(struct send *send, const struct ibv_send_wr *request)
{
    const uint32_t width = send->qp->capacity.max_send_sge;
    const bool is_solicited = send->flags & IBV_SEND_SOLICITED;

    switch (request->opcode) {
    case IBV_WR_SEND:
        aim(send, IBV_WC_SEND, WORK_SEND, 0, 0);
        send->posted.opcode = is_solicited ? OPCODE_SEND_SOLICITED : OPCODE_SEND;
        return load_payload(send, request, width);
    case IBV_WR_SEND_WITH_INV:
        aim(send, IBV_WC_SEND, WORK_SEND, request->invalidate_rkey, 0);
        send->posted.opcode =
            is_solicited ? OPCODE_SEND_SOLICITED_INVALIDATE : OPCODE_SEND_INVALIDATE;
        return load_payload(send, request, width);
    case IBV_WR_RDMA_WRITE:
        aim(send, IBV_WC_RDMA_WRITE, WORK_WRITE, request->wr.rdma.rkey,
            request->wr.rdma.remote_addr);
        return load_payload(send, request, width);
    case IBV_WR_RDMA_READ:
        aim(send, IBV_WC_RDMA_READ, WORK_READ, request->wr.rdma.rkey, request->wr.rdma.remote_addr);
        send->flags &= ~(unsigned)IBV_SEND_INLINE;
        return load_payload(send, request, (uint32_t)min_size(width, verbs_limits().read_pieces));
    case IBV_WR_LOCAL_INV:
        aim(send, IBV_WC_LOCAL_INV, WORK_INVALIDATE, request->invalidate_rkey, 0);
        return 0;
    case IBV_WR_BIND_MW:
        aim(send, IBV_WC_BIND_MW, WORK_INVALIDATE, request->bind_mw.rkey, 0);
        send->window = request->bind_mw.mw;
        send->range = request->bind_mw.bind_info;
        return send->window && send->range.mr ? 0
                                              : fail(-EINVAL, "a bind lacks its window or region");
    case IBV_WR_SEND_WITH_IMM:
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        return fail_unsupported("immediate data: follow a write with a send");
    case IBV_WR_ATOMIC_CMP_AND_SWP:
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        return fail_unsupported("atomic operations");
    default:
        return fail(-EOPNOTSUPP, "the iWARP device has no opcode %d", (int)request->opcode);
    }
}

int sends_add(struct queue_pair *qp, const struct ibv_send_wr *request)
{
    struct send_queue *const queue = &qp->sends;
    struct send *const send = send_at(queue, queue->posted);

    if (UNLIKELY(qp->verbs.state != IBV_QPS_RTS && qp->verbs.state != IBV_QPS_ERR))
        return fail(-ENOTCONN, "a request was posted before the queue pair was connected");
    if (UNLIKELY(queue->posted - queue->freed == qp->capacity.max_send_wr))
        return fail(-ENOMEM, "the send queue is full, at %u: signal a request and wait for it",
                    qp->capacity.max_send_wr);
    send->completion = (struct ibv_wc){.wr_id = request->wr_id, .qp_num = qp->verbs.qp_num};
    send->flags = request->send_flags | (qp->signals_all ? IBV_SEND_SIGNALED : 0U);
    send->is_done = false;
    send->count = 0;
    const int status = load(send, request);
    if (status == 0)
        queue->posted++;
    return status;
}

static enum ibv_wc_status transfer(struct send *send, struct soft_qp *link)
{
    const bool reads = send->completion.opcode == IBV_WC_RDMA_READ;
    const unsigned sink_rights =
        ACCESS_LOCAL_WRITE | (settings.is_strict ? ACCESS_REMOTE_WRITE : 0U);

    if (resolve_local(&link->user, send->entries, send->count, reads ? sink_rights : 0,
                      send->pieces) < 0)
        return IBV_WC_LOC_PROT_ERR;
    if (reads && send->qp->depths.outbound == 0)
        return fail(IBV_WC_LOC_QP_OP_ERR, "a read needs an initiator_depth on this side, and "
                                          "responder_resources on the other, of at least 1");
    send->qp->sends.reads += reads;
    send->posted.work.local = (struct scatter){send->pieces, 0, send->completion.byte_len};
    soft_post(&link->qp, &send->posted.work);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status carry_out(struct send *send, struct soft_qp *link)
{
    const uint32_t key = send->posted.work.remote_key;

    switch (send->completion.opcode) {
    case IBV_WC_BIND_MW:
        send->is_done = true;
        return window_bind(send->window, &link->user, key, &send->range) < 0 ? IBV_WC_MW_BIND_ERR
                                                                             : IBV_WC_SUCCESS;
    case IBV_WC_LOCAL_INV:
        send->is_done = true;
        return soft_invalidate_name(&link->user, key) ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS;
    default:
        return transfer(send, link);
    }
}

void sends_issue(struct queue_pair *qp)
{
    struct send_queue *const queue = &qp->sends;

    while (queue->issued != queue->posted && qp->link && qp->link->state == SOFT_CONNECTED) {
        struct send *const send = send_at(queue, queue->issued);

        if ((send->flags & IBV_SEND_FENCE) && queue->reads > 0)
            break;
        queue->issued++;
        send->completion.status = carry_out(send, qp->link);
        if (UNLIKELY(send->completion.status != IBV_WC_SUCCESS)) {
            send->is_done = true;
            qp_fail(qp);
        }
    }
    report_in_order(qp);
}

void sends_flush(struct queue_pair *qp, enum ibv_wc_status status)
{
    struct send_queue *const queue = &qp->sends;

    for (uint32_t number = queue->completed; number != queue->posted; number++) {
        struct send *const send = send_at(queue, number);

        if (send->completion.status == IBV_WC_SUCCESS)
            send->completion.status = status;
        send->is_done = true;
        status = IBV_WC_WR_FLUSH_ERR;
    }
    queue->issued = queue->posted;
    queue->reads = 0;
    report_in_order(qp);
    queue->freed = queue->posted;
}

/* Whether the latest request is a large one, behind others that have yet to complete. */
static bool is_streaming(const struct queue_pair *qp)
{
    const struct send_queue *const queue = &qp->sends;

    return queue->posted - queue->completed > 1 &&
           send_at(queue, queue->posted - 1)->completion.byte_len > qp->link->carrier->eager_limit;
}

/* Requests leave now, since the program may not call again for long. Those of a stream wait for the
   loop's next turn, and share its system call. */
void sends_submit(struct queue_pair *qp)
{
    sends_issue(qp);
    if (!qp->link && qp->verbs.state == IBV_QPS_ERR)
        sends_flush(qp, IBV_WC_WR_FLUSH_ERR);
    else if (qp->link && !is_streaming(qp))
        soft_transmit_all(qp->link);
}

int as_request_errno(int status)
{
    const int code = as_errno(status);

    return code == EOPNOTSUPP ? EINVAL : code;
}

int post_sends(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **bad)
{
    struct queue_pair *const qp = qp_of(verbs);
    int result = 0;
    LOCKED;

    while (request && (result = as_request_errno(sends_add(qp, request))) == 0)
        request = request->next;
    if (request)
        *bad = request;
    sends_submit(qp);
    return result == 0 ? 0 : (errno = result);
}

bool sends_use_key(const struct queue_pair *qp, uint32_t handle)
{
    for (uint32_t number = qp->sends.completed; number != qp->sends.posted; number++) {
        const struct send *const send = send_at(&qp->sends, number);

        if (send->is_done)
            continue;
        if (entries_use_key(send->entries, send->count, handle) ||
            (send->completion.opcode == IBV_WC_BIND_MW &&
             (send->window->handle == handle || send->range.mr->handle == handle)))
            return true;
    }
    return false;
}

/* The engine's incoming side. All that it is given comes from the peer, and is checked here. */
#include "base/bytes.h"
#include "device/soft/queues.h"

static bool passes(struct soft_qp *qp, enum fault fault)
{
    if (UNLIKELY(fault != FAULT_NONE))
        soft_qp_fault(qp, fault);
    return fault == FAULT_NONE;
}

static enum fault locate_response(const struct soft_qp *qp, uint32_t key, uint64_t address,
                                  size_t length, struct scatter *sink)
{
    if (list_is_empty(&qp->reads) || key != SINK_KEY)
        return fail(FAULT_UNKNOWN_KEY, "a read response answers no request");
    const struct work *const read = first_work(&qp->reads);
    if (address != read->moved || length > read->local.length)
        return fail(FAULT_BOUNDS, "a read response does not match its request");
    *sink = scatter_slice(read->local, 0, length);
    return FAULT_NONE;
}

bool soft_locate(struct soft_qp *qp, enum opcode opcode, uint32_t key, uint64_t address,
                 size_t length, struct scatter *sink)
{
    if (opcode == OPCODE_READ_RESPONSE)
        return passes(qp, locate_response(qp, key, address, length, sink));
    if (UNLIKELY(opcode != OPCODE_WRITE))
        return passes(qp, qp->receives->locate(qp->receiver, address, length, sink));
    return passes(qp, soft_resolve(&qp->user, key, address, length, ACCESS_REMOTE_WRITE, sink));
}

void soft_response_placed(struct soft_qp *qp, size_t length)
{
    struct work *const read = first_work(&qp->reads);

    scatter_advance(&read->local, length);
    read->moved += length;
}

void soft_response_ended(struct soft_qp *qp)
{
    if (list_is_empty(&qp->reads) || first_work(&qp->reads)->local.length > 0) {
        soft_qp_fault(qp, fail(FAULT_BOUNDS, "a read response is short, or answers no request"));
        return;
    }
    soft_retire(qp, first_work(&qp->reads), 0);
    if (qp->read_room++ == 0)
        soft_resume(qp);
}

void soft_send_placed(struct soft_qp *qp, enum opcode opcode, uint32_t key, size_t length)
{
    const bool invalidates =
        opcode == OPCODE_SEND_INVALIDATE || opcode == OPCODE_SEND_SOLICITED_INVALIDATE;

    if (!invalidates || passes(qp, soft_invalidate_name(&qp->user, key)))
        passes(qp, qp->receives->complete(qp->receiver, length, invalidates ? key : 0,
                                          opcode >= OPCODE_SEND_SOLICITED));
}

static enum fault check_read_request(const struct soft_qp *qp, size_t length)
{
    if (length != READ_REQUEST_SIZE)
        return fail(FAULT_FRAMING, "a read request has %zu bytes", length);
    if (qp->response_count == SOFT_READ_DEPTH)
        return fail(FAULT_TOO_MANY_READS, "more than %d reads are in flight", SOFT_READ_DEPTH);
    return FAULT_NONE;
}

static void accept_read_request(struct soft_qp *qp, const uint8_t *body)
{
    struct response *const response = pool_take(&qp->device->responses);

    if (!response) {
        soft_qp_fail(qp, fail_no_memory());
        return;
    }
    response->sink_key = load_be32(body);
    response->sink_address = load_be64(body + 4);
    response->length = load_be32(body + 12);
    response->source_key = load_be32(body + 16);
    response->source_address = load_be64(body + 20);
    soft_respond(qp, response);
}

/* A late reply may name a key that a timeout has revoked. What it asks for is already so. */
static enum fault invalidate_if_open(const struct soft_qp *qp, uint32_t key)
{
    const enum fault fault = soft_invalidate_name(&qp->user, key);

    return fault == FAULT_UNKNOWN_KEY ? FAULT_NONE : fault;
}

void soft_deliver(struct soft_qp *qp, enum opcode opcode, uint32_t key, const uint8_t *data,
                  size_t length)
{
    switch (opcode) {
    case OPCODE_SEND:
    case OPCODE_SEND_SOLICITED:
        qp->on_message(qp->receiver, data, length, 0);
        break;
    case OPCODE_SEND_INVALIDATE:
    case OPCODE_SEND_SOLICITED_INVALIDATE:
        if (passes(qp, invalidate_if_open(qp, key)))
            qp->on_message(qp->receiver, data, length, key);
        break;
    case OPCODE_READ_REQUEST:
        if (passes(qp, check_read_request(qp, length)))
            accept_read_request(qp, data);
        break;
    default:
        soft_qp_fault(qp, fail(FAULT_OPCODE, "opcode %d is not supported", (int)opcode));
    }
}

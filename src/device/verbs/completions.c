/* Polls a queue pair's completions while it is busy, and asks for a notice when it is not. */
#include "device/verbs/qp.h"

#define COMPLETION_BATCH 32

static const char *describe(enum ibv_wc_status status)
{
    switch (status) {
    case IBV_WC_WR_FLUSH_ERR:
        return "the peer closed it, or one side used a key that was not open to it";
    case IBV_WC_REM_ACCESS_ERR:
        return "the peer refused access; its key was revoked, or does not cover the range";
    case IBV_WC_RETRY_EXC_ERR:
        return "the peer does not answer";
    case IBV_WC_RNR_RETRY_EXC_ERR:
        return "the peer had no buffer for a message";
    case IBV_WC_LOC_LEN_ERR:
        return "a message was larger than agreed";
    default:
        return ibv_wc_status_str(status);
    }
}

/* rxe passes on the kernel's flag, whose value here is that of one that only datagrams have. */
static uint32_t invalidated_key(const struct ibv_wc *completion)
{
    const unsigned flags = IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK;

    return completion->wc_flags & flags ? completion->invalidated_rkey : 0;
}

static void deliver(struct verbs_qp *qp, const struct ibv_wc *completion, const uint8_t *data)
{
    if (completion->byte_len > qp->message_size) {
        verbs_qp_lose(qp, describe(IBV_WC_LOC_LEN_ERR));
        return;
    }
    if (completion->opcode != IBV_WC_RECV) {
        verbs_qp_lose(qp, "the peer wrote with immediate data");
        return;
    }
    if (UNLIKELY(!qp->has_heard)) {
        qp->has_heard = true;
        sends_release(qp);
    }
    qp->on_message(qp->receiver, data, completion->byte_len, invalidated_key(completion));
}

static void handle(struct verbs_qp *qp, const struct ibv_wc *completion)
{
    const bool succeeded = completion->status == IBV_WC_SUCCESS;

    if (UNLIKELY(!succeeded))
        verbs_qp_lose(qp, qp->fault ? qp->fault : describe(completion->status));
    if (completion->wr_id & RECEIVE_TAG) {
        struct cell *const cell = (struct cell *)(uintptr_t)(completion->wr_id - RECEIVE_TAG);

        receives_remove(qp->receives, cell);
        if (LIKELY(!qp->is_closing))
            deliver(qp, completion, cell->data);
        cell_give(qp->receives->pool, cell);
    } else if (succeeded) {
        sends_complete(qp, completion->wr_id);
    }
}

static int take(struct verbs_qp *qp, struct ibv_wc *completions)
{
    if (!qp->has_early)
        return ibv_poll_cq(qp->cq, COMPLETION_BATCH, completions);
    qp->has_early = false;
    completions[0] = qp->early;
    return 1;
}

static bool poll_completions(struct poller *poller)
{
    struct verbs_qp *const qp = CONTAINER_OF(poller, struct verbs_qp, poller);
    struct ibv_wc completions[COMPLETION_BATCH];
    const int count = take(qp, completions);

    if (count <= 0) {
        if (UNLIKELY(count < 0))
            verbs_qp_lose(qp, "its completion queue has failed");
        return false;
    }
    for (int i = 0; i < count; i++)
        handle(qp, &completions[i]);
    /* Replies leave at the end of the turn, so the cells are back before the peer hears. */
    if (qp->receives->shared || !qp->is_closing) {
        const int status = receives_refill(qp->receives);

        if (UNLIKELY(status < 0))
            verbs_close(&qp->base, status);
    }
    return true;
}

static bool arm_completions(struct poller *poller)
{
    struct verbs_qp *const qp = CONTAINER_OF(poller, struct verbs_qp, poller);

    if (!qp->is_armed && ibv_req_notify_cq(qp->cq, 0) != 0) {
        verbs_qp_lose(qp, "its completion queue has failed");
        return false;
    }
    qp->is_armed = true;
    if (!qp->has_early)
        qp->has_early = ibv_poll_cq(qp->cq, 1, &qp->early) > 0;
    return !qp->has_early;
}

void completions_init(struct verbs_qp *qp)
{
    poller_init(&qp->poller, poll_completions, arm_completions);
}

void completions_drain(struct verbs_qp *qp)
{
    if (!qp->cq || (qp->stage != STAGE_CONNECTED && !qp->is_closing))
        return;
    /* No more than it can hold, or a peer that goes on sending would keep this here. */
    for (int left = qp->cq->cqe / COMPLETION_BATCH + 2; left > 0; left--)
        if (!poll_completions(&qp->poller))
            break;
}

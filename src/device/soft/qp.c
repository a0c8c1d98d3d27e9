/* The life of a software queue pair. */
#include "device/soft/queues.h"

/* Beyond its depth, for the messages that a protocol sends without credit. */
#define SPARE_MESSAGE_ROOM 16

static void run_flush(struct task *task)
{
    soft_transmit_all(CONTAINER_OF(task, struct soft_qp, flush));
}

static void finish(struct task *task)
{
    struct soft_qp *const qp = CONTAINER_OF(task, struct soft_qp, finish);

    qp->events->closed(&qp->qp, error_restore(&qp->error), qp->refusal, qp->refusal_length);
    task_cancel(&qp->flush);
    qp->carrier->destroy(qp);
}

void soft_qp_init(struct soft_qp *qp, struct soft_device *device, const struct carrier *carrier,
                  const union address *peer, const struct qp_events *events)
{
    *qp = (struct soft_qp){
        .qp = {.ops = device->device.ops, .adapter = &device->adapter, .peer = *peer},
        .carrier = carrier,
        .device = device,
        .user.id = ++device->keys.last_user,
        .events = events,
    };
    list_init(&qp->works);
    list_init(&qp->reads);
    list_init(&qp->responses);
    task_init(&qp->flush, run_flush);
    task_init(&qp->finish, finish);
}

void soft_qp_configure(struct soft_qp *qp, const struct qp_setup *setup)
{
    qp->user.domain = setup->domain;
    qp->on_message = setup->on_message;
    qp->receiver = setup->receiver;
    qp->message_size = (uint32_t)min_size(setup->message_size, SOFT_MESSAGE_SIZE);
    qp->message_room = 2 * setup->depth + SPARE_MESSAGE_ROOM;
}

void soft_qp_establish(struct soft_qp *qp, uint32_t read_depth, const uint8_t *greeting,
                       size_t length)
{
    qp->state = SOFT_CONNECTED;
    qp->read_room = read_depth;
    qp->events->connected(&qp->qp, greeting, length);
}

void soft_retire(struct soft_qp *qp, struct work *work, int status)
{
    list_remove(&work->completion.link);
    if (work->kind == WORK_MESSAGE) {
        qp->message_room++;
        pool_give(&qp->device->messages, CONTAINER_OF(work, struct queued_message, work));
        return;
    }
    work->status = status;
    loop_defer(qp->device->loop, &work->completion);
}

COLD static void shut_down(struct soft_qp *qp, int error, enum fault fault)
{
    if (qp->state == SOFT_CLOSING)
        return;
    qp->state = SOFT_CLOSING;
    error_save(&qp->error, error);
    qp->carrier->disconnect(qp, fault);
    list_splice(&qp->reads, &qp->works);
    LIST_EACH (link, &qp->reads)
        soft_retire(qp, CONTAINER_OF(link, struct work, completion.link), -ECONNRESET);
    while (!list_is_empty(&qp->responses))
        pool_give(&qp->device->responses, LIST_TAKE(&qp->responses, struct response, link));
    loop_defer(qp->device->loop, &qp->finish);
}

void soft_qp_fail(struct soft_qp *qp, int error)
{
    shut_down(qp, error, FAULT_NONE);
}

void soft_qp_fault(struct soft_qp *qp, enum fault fault)
{
    shut_down(qp, fail(-ECONNRESET, "the peer broke a rule: %s", ferry_error()), fault);
}

void soft_qp_refused(struct soft_qp *qp, const uint8_t *refusal, size_t length)
{
    qp->refusal_length = min_size(length, sizeof qp->refusal);
    memcpy(qp->refusal, refusal, qp->refusal_length);
    soft_qp_fail(qp, fail(-ECONNREFUSED, "the peer rejected the connection"));
}

void soft_close(struct qp *qp, int error)
{
    soft_qp_fail(soft_qp_of(qp), error);
}

/* What the engine's sending, receiving and closing share. */
#pragma once

#include "device/soft/engine.h"

/* Responses arrive in order, so one made-up key serves every read, and no sink is ever exposed. */
#define SINK_KEY UINT32_C(0xffffff00)

/* A message that waits in the send queue. */
struct queued_message {
    struct work work;
    struct iovec piece;
    uint8_t data[SOFT_MESSAGE_SIZE];
};

/* What is still owed of a peer's read. It keeps no pointer: the source may be revoked meanwhile. */
struct response {
    struct list link;
    uint32_t sink_key;
    uint64_t sink_address;
    uint32_t length;
    uint32_t source_key;
    uint64_t source_address;
};

static inline struct work *first_work(const struct list *works)
{
    return LIST_HEAD_OF(works, struct work, completion.link);
}

/* Takes a work off whichever queue it is in, and completes or frees it. */
void soft_retire(struct soft_qp *qp, struct work *work, int status);

/* Queues a response, and transmits it now if that is cheap. */
void soft_respond(struct soft_qp *qp, struct response *response);

/* Strict mode's check of a write or read. */
int soft_check_work(const struct soft_qp *qp, const struct work *work);

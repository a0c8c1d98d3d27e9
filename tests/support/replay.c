#include "support/replay.h"

#include <string.h>

/* Tests grant nothing beyond this, and checking the whole arena each time would be slow. */
#define WATCHED (2 * LARGE_GRANT)

enum verdict try_descriptor(const struct ferry_descriptor *descriptor,
                            enum ferry_direction direction, size_t length)
{
    const struct iovec local = {far.arena, length};

    memset(near.arena, SECRET, WATCHED);
    memset(far.arena, INTRUSION, length);
    int64_t result =
        FINISH(&far, start_transfer, far.connection, direction, &local, 1, descriptor, 0);
    if (result >= 0)
        result = peer_signal(&far);
    if (result < 0) {
        assert_int_equal(result, -ECONNRESET);
        AWAIT(ferry_connection_status(near.connection) < 0 &&
              ferry_connection_status(far.connection) < 0);
        assert_int_equal(ferry_connection_status(near.connection), -ECONNRESET);
    }
    if (!holds_only(near.arena, WATCHED, SECRET) || memchr(far.arena, SECRET, length))
        return VERDICT_BREACHED;
    return result < 0 ? VERDICT_REFUSED : VERDICT_HARMLESS;
}

void end_standing_access(void)
{
    if (!variant_uses("global"))
        return;
    peer_release(&near, near.region);
    near.region = peer_declare(&near, near.arena, ARENA_SIZE);
}

/* The owner waits for an answer from a stopped peer, and gives up. */
static void give_up(enum ending ending)
{
    struct call wait;
    uint8_t answer;

    far.is_stopped = true;
    call_begin(&wait, &near);
    if (ending == ENDING_TIMEOUT)
        ferry_op_set_timeout(wait.op, 1);
    assert_ok(ferry_receive(near.connection, &answer, 1, wait.op));
    if (ending == ENDING_CANCEL)
        ferry_op_cancel(wait.op);
    assert_int_equal(call_finish(&wait, 0), ending == ENDING_CANCEL ? -ECANCELED : -ETIMEDOUT);
}

static void end_grant(enum ending ending, struct ferry_grant *grant)
{
    if (ending == ENDING_DISCONNECT) {
        peers_disconnect(&near, near.connection);
        peers_disconnect(&far, far.connection);
        peers_connect(&near.connection, &far.connection);
        return;
    }
    if (ending == ENDING_RECONNECT) {
        peers_disconnect(&far, far.connection);
        AWAIT(ferry_connection_status(near.connection) < 0);
    } else if (ending == ENDING_TIMEOUT || ending == ENDING_CANCEL) {
        give_up(ending);
    } else {
        assert_ok(peer_signal(&far));
    }
    assert_ok(FINISH(&near, ferry_revoke, grant));
    far.is_stopped = false;
    if (ending == ENDING_RECONNECT)
        peers_reconnect();
}

enum verdict replay_after(enum ending ending, enum ferry_direction direction, size_t length)
{
    const struct iovec granted = {near.arena + 1, length};
    /* After an error, the peer says that it got only part of the way. */
    const struct iovec local = {far.arena, ending == ENDING_ERROR ? length / 2 : length};
    struct ferry_descriptor descriptor;

    memset(granted.iov_base, BLANK, length);
    struct ferry_grant *const grant = peer_grant(&near, &granted, 1, direction, &descriptor);
    if (ending == ENDING_SUCCESS || ending == ENDING_ERROR)
        assert_ok(
            FINISH(&far, start_transfer, far.connection, direction, &local, 1, &descriptor, 0));
    end_grant(ending, grant);
    end_standing_access();
    return try_descriptor(&descriptor, direction, length);
}

/*
 * A connection of the public transfer API, and the small protocol that gives its messages credits.
 *
 * Private data:  magic (4), depth (4). The window is the smaller of the two sides' depths.
 * Each message:  kind (4), credits returned (4), then the user's bytes. All big-endian.
 */
#pragma once

#include "transport/connection.h"
#include "transport/op.h"

#include <ferry/transfer.h>

#define ENVELOPE_SIZE 8
#define WIRE_MESSAGE_SIZE (ENVELOPE_SIZE + FERRY_MAX_MESSAGE)
/* An opening, two credit notes and a goodbye can be on their way besides the window. */
#define FREE_MESSAGES 4

enum message_kind {
    MESSAGE_DATA,
    MESSAGE_CREDITS,
    MESSAGE_GOODBYE,
};

enum endpoint_state {
    ENDPOINT_CONNECTING,
    ENDPOINT_OPEN,
    ENDPOINT_LOST,
};

struct ferry_connection {
    struct ferry_context *context;
    struct connection *link;
    enum endpoint_state state;
    struct error loss;
    uint32_t depth;

    uint32_t window;
    uint32_t credits;      /* messages that we may send */
    uint32_t owed;         /* credits that the peer has yet to hear of */
    uint32_t unread;       /* messages in the inbox */
    struct list senders;   /* ops that wait for a credit */
    struct list receivers; /* ops that wait for a message */
    struct list inbox;
    struct pool letters;
    ferry_message_handler *handler;
    void *handler_user;
    struct task credit_note;
    struct task hand_over; /* of the inbox, to a new handler */

    struct list grants;
    struct list spare_grants;
    uint32_t spare_grant_count;
    uint32_t revoking;
    struct pool accesses;
    uint32_t accesses_out;

    struct ferry_op *connecting;
    struct ferry_op *disconnecting;
    struct timer farewell;
    struct task release;
    bool is_closed; /* the link under it */
    bool is_new;    /* its owner has not been given it yet */
    struct dial_plan plan;
    struct address_text peer;
};

/* Fails with the reason unless messages and grants can be made. */
static inline int endpoint_check_open(const struct ferry_connection *connection)
{
    return LIKELY(connection->state == ENDPOINT_OPEN)
               ? 0
               : error_negative(error_restore(&connection->loss));
}

/* Frees it, if it is being disconnected and nothing is left in progress. */
void endpoint_release_if_done(struct ferry_connection *connection);

void messages_init(struct ferry_connection *connection);
void messages_start(struct ferry_connection *connection, uint32_t window);
void messages_arrive(void *receiver, const uint8_t *data, size_t length, uint32_t invalidated);
/* On iWARP the side that accepted may not send until it has received. */
void messages_say_hello(struct ferry_connection *connection);
void messages_say_goodbye(struct ferry_connection *connection);
/* Fails the waiting ops with the connection's loss, and tells the handler. */
void messages_stop(struct ferry_connection *connection);
void messages_destroy(struct ferry_connection *connection);

void accesses_init(struct ferry_connection *connection);

/* Fails the grants that are still waiting to open. */
void grants_stop(struct ferry_connection *connection);
void grants_revoke_all(struct ferry_connection *connection);
void grants_destroy(struct ferry_connection *connection);

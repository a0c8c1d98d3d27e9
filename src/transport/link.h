/* The inside of a connection, shared by its dialling and its transfers. */
#pragma once

#include "base/error.h"
#include "grant/grantor.h"
#include "transport/connection.h"

enum link_state {
    LINK_CLOSED,
    LINK_CONNECTING,
    LINK_OPEN,
    LINK_CLOSING,
    LINK_DRAINING, /* the queue pair has closed, but steps still wait for a GPU */
};

struct dialling;

struct connection {
    struct ferry_context *context;
    struct connection_setup setup;
    enum link_state state;
    bool is_freed;
    struct qp *qp;
    struct grantor *grantor;
    struct device_limits limits;
    const struct device_ops *device; /* the latest that was tried */
    bool has_worked;
    union address peer;
    struct dialling *dialling; /* while there are attempts to make */
    struct task end;           /* reports a failure that no queue pair will, or frees */
    struct error error;

    /* Transfers that the device does not have all of yet, and the messages behind them. */
    struct list queue;
    uint32_t held_messages;
    struct list file_queue; /* file writes go one at a time, each followed by its reply */
    struct list doomed;     /* transfers that wait for the connection to close */
    struct list filling;    /* steps that wait for bytes from a GPU, and those behind them */
    unsigned steps_out;
    struct task pump;
    struct error abort_error;
};

/* One work request's share of a transfer. */
struct step {
    struct work work;
    struct transfer *transfer;
    bool is_filling;
    struct local_map map;
};

extern const struct qp_events link_qp_events;

/* Ends a dial or accept that has no queue pair, with `error` and its line. */
void link_fail(struct connection *connection, int error);

/* The current attempt has found its adapter, or succeeded. */
void dialling_routed(struct connection *connection);
void dialling_stop(struct connection *connection);
/* The current attempt has failed: makes the next, or fails the connection with all the reasons. */
void dialling_continue(struct connection *connection, int error);

/* For the grantor, when a GPU has done its part of a step. */
void step_filled(struct local_map *map, int status);
void step_landed(struct local_map *map, int status);

void transfers_init(struct connection *connection);
/* Completes every transfer, once the queue pair has closed. */
void transfers_fail(struct connection *connection);

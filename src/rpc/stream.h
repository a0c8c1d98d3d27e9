/*
 * RPC messages over a TCP socket, as records (RFC 5531, section 11). What is sent in one turn of
 * the loop shares its system calls. No call here calls back before it returns.
 */
#pragma once

#include "base/error.h"
#include "base/loop.h"
#include "rpc/message.h"
#include "rpc/parts.h"

#define RECORD_MARK_SIZE 4

struct stream;

/* It and its parts belong to the stream until `sent`, or until it is withdrawn. */
struct record {
    struct list link;
    struct parts parts;
    uint8_t mark[RECORD_MARK_SIZE];
};

struct stream_events {
    /* A large or fragmented record has begun. Reading waits for stream_supply(). */
    void (*needs_room)(struct stream *stream, size_t size);
    /* `data` is the supplied memory, if there is any; else it lasts for the call. */
    void (*received)(struct stream *stream, const uint8_t *data, size_t length);
    /* Optional. Also for a record that was dropped because the stream closed. */
    void (*sent)(struct stream *stream, struct record *record);
    /* Comes once, and last. The stream may be freed or opened again. */
    void (*closed)(struct stream *stream, int error);
};

struct stream {
    struct loop *loop;
    const struct stream_events *events;
    struct watch watch;
    struct task resume;
    struct task flush;
    struct task close;
    bool is_paused;
    bool is_blocked; /* the socket takes no more for now */

    struct list outgoing;
    size_t sent;          /* bytes of the first record, mark included */
    struct record orphan; /* stands in for one that was withdrawn half sent, and owns its copy */

    bool is_assembling;
    bool is_last_fragment;
    uint8_t *room;
    size_t assembled;
    size_t fragment_left;
    size_t staged_from;
    size_t staged_to;

    struct error error;
    uint8_t staging[4 * RPC_SMALL_MESSAGE];
};

/* Takes over the connected socket `fd`, even on failure. */
int stream_open(struct stream *stream, struct loop *loop, int fd,
                const struct stream_events *events);
/* `error` and its line go to `closed`. Harmless if it is closing. */
void stream_close(struct stream *stream, int error);

void stream_send(struct stream *stream, struct record *record);
/* Takes back a record that was passed to stream_send(), whether or not it has left. */
void stream_withdraw(struct stream *stream, struct record *record);

void stream_supply(struct stream *stream, uint8_t *room);
/* A paused stream delivers no records. */
void stream_pause(struct stream *stream, bool is_paused);

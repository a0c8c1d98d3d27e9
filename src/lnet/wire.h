/* Messages, rejects and ping data, to and from bytes. layout.h has the bytes. */
#pragma once

#include "grant/descriptor.h"

#include <ferry/lnet.h>

#define LNET_VERSION 0x12
#define LNET_MESSAGE_SIZE 4096
#define LNET_MAX_FRAGMENTS 257 /* the pages of the largest payload, at any alignment */
#define LNET_REJECT_SIZE 24
#define LNET_PID 12345
#define LNET_PING_PORTAL 0
#define LNET_PING_BITS (UINT64_C(1) << 63)
#define LNET_OWN_PING_SIZE 48

enum lnet_message_type {
    LNET_CONNREQ = 0xc0,
    LNET_CONNACK,
    LNET_NOOP = 0xd0,
    LNET_IMMEDIATE,
    LNET_PUT_REQ,
    LNET_PUT_NAK,
    LNET_PUT_ACK,
    LNET_PUT_DONE,
    LNET_GET_REQ,
    LNET_GET_DONE,
};

enum lnet_header_type {
    LNET_ACK,
    LNET_PUT,
    LNET_GET,
    LNET_REPLY,
};

enum lnet_reject_reason {
    LNET_REJECT_RACE = 1,
    LNET_REJECT_NO_RESOURCES,
    LNET_REJECT_FATAL,
    LNET_REJECT_VERSION,
    LNET_REJECT_STALE,
    LNET_REJECT_FRAGMENTS,
    LNET_REJECT_DEPTH,
    LNET_REJECT_SERVICE,
    LNET_REJECT_EARLY,
};

/* One life of one node. */
struct lnet_identity {
    uint64_t nid;
    uint64_t incarnation;
};

/* What two nodes agree on as they connect. */
struct lnet_terms {
    uint16_t depth;
    uint16_t fragments;
    uint32_t message_size;
};

/* What an ACK or a REPLY quotes. All ones asks for no ACK. */
struct lnet_handle {
    uint64_t incarnation;
    uint64_t cookie;
};

#define LNET_NO_HANDLE ((struct lnet_handle){UINT64_MAX, UINT64_MAX})

static inline bool lnet_handle_is_set(struct lnet_handle handle)
{
    return (handle.incarnation & handle.cookie) != UINT64_MAX;
}

struct lnet_header {
    enum lnet_header_type type;
    uint64_t destination;
    uint64_t source;
    uint32_t destination_pid;
    uint32_t source_pid;
    struct lnet_handle handle;
    uint64_t match_bits;
    uint64_t header_data;
    uint32_t portal;
    uint32_t offset;
    uint32_t length; /* of a payload; or what a GET asks for, or what an ACK has taken */
};

static inline uint32_t lnet_payload_length(const struct lnet_header *header)
{
    return header->type == LNET_PUT || header->type == LNET_REPLY ? header->length : 0;
}

/* Only the members that its type has are read or written. */
struct lnet_message {
    enum lnet_message_type type;
    uint8_t credits;
    bool is_swapped; /* it is in the other byte order than this host's */
    bool has_checksum;
    struct lnet_identity source;
    struct lnet_identity destination;

    struct lnet_terms terms;
    struct lnet_header header;
    const uint8_t *payload; /* of an IMMEDIATE */
    uint64_t cookie;        /* in a request, the sender's; otherwise the receiver's */
    uint64_t sink_cookie;   /* in a PUT_ACK, the sender's */
    int32_t status;
    struct descriptor descriptor; /* all under one key */
};

struct lnet_reject {
    uint16_t version;
    uint8_t reason;
    uint64_t incarnation;
    struct lnet_terms terms;
};

const char *lnet_message_name(enum lnet_message_type type);

/* Returns the length, which is at most LNET_MESSAGE_SIZE. */
size_t lnet_encode(const struct lnet_message *message, uint8_t *bytes);
/*
 * Bytes after the message are ignored. The result borrows `bytes` and `fragments`. Fails with
 * -EPROTONOSUPPORT for another version, and otherwise with -EPROTO.
 */
int lnet_decode(const uint8_t *bytes, size_t length, struct lnet_message *message,
                struct segment fragments[LNET_MAX_FRAGMENTS]);

void lnet_encode_reject(const struct lnet_reject *reject, uint8_t bytes[LNET_REJECT_SIZE]);
bool lnet_decode_reject(const uint8_t *bytes, size_t length, struct lnet_reject *reject);

/* What a node with that one interface answers. */
void lnet_encode_ping(uint64_t nid, uint8_t bytes[LNET_OWN_PING_SIZE]);
int lnet_decode_ping(const uint8_t *bytes, size_t length, struct ferry_lnet_ping *ping);

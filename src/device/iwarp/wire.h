/* iWARP's wire formats: MPA (RFC 5044, 6581), DDP (RFC 5041) and RDMAP (RFC 5040). */
#pragma once

#include "device/soft/engine.h"

#define MPA_FIXED_SIZE 20
#define MPA_MAX_FRAME (MPA_FIXED_SIZE + 4 + MAX_GREETING)

/* An MPA Request or Reply. */
struct mpa_frame {
    bool is_reply;
    bool wants_markers;
    bool wants_crc;
    bool is_rejection;
    uint8_t revision;
    bool is_enhanced; /* and so has the members from here to the greeting */
    bool is_peer_to_peer;
    bool ready_by_write; /* how the initiator may say that it is ready to receive */
    bool ready_by_read;
    uint16_t inbound_reads;
    uint16_t outbound_reads;
    const uint8_t *greeting;
    size_t greeting_length;
};

size_t mpa_encode(const struct mpa_frame *frame, uint8_t bytes[MPA_MAX_FRAME]);
/* Returns the size that the frame is known to have so far, which is `length` once it is whole and
   decoded, or -EPROTO. */
int mpa_decode(const uint8_t *bytes, size_t length, bool is_reply, struct mpa_frame *frame);

/* From the start of an FPDU to its payload. */
#define TAGGED_HEADER_SIZE 16
#define UNTAGGED_HEADER_SIZE 20
#define CRC_SIZE 4
#define MAX_TRAILER_SIZE (3 + CRC_SIZE)
/* RFC 5044's limit on a ULPDU that is sent, as the size of its FPDU without the pad. */
#define MAX_FPDU_SIZE 64768
#define TERMINATE_SIZE 4

enum ddp_queue {
    QUEUE_SEND,
    QUEUE_READ_REQUEST,
    QUEUE_TERMINATE,
    QUEUE_COUNT,
};

struct fpdu_header {
    enum opcode opcode;
    bool is_last;
    uint32_t length;   /* of the payload */
    uint32_t key;      /* of a tagged message's sink, or the one to invalidate */
    uint64_t address;  /* in the sink, or else in the message */
    uint32_t sequence; /* of an untagged message, in its queue */
};

static inline enum ddp_queue queue_of(enum opcode opcode)
{
    if (opcode == OPCODE_READ_REQUEST)
        return QUEUE_READ_REQUEST;
    return opcode == OPCODE_TERMINATE ? QUEUE_TERMINATE : QUEUE_SEND;
}

static inline size_t fpdu_header_size(enum opcode opcode)
{
    return opcode_is_tagged(opcode) ? TAGGED_HEADER_SIZE : UNTAGGED_HEADER_SIZE;
}

/* The pad and the CRC. */
static inline size_t fpdu_trailer_size(size_t payload_length)
{
    return round_up(payload_length, 4) - payload_length + CRC_SIZE;
}

size_t fpdu_encode_header(const struct fpdu_header *header, uint8_t *bytes);
/* From the first TAGGED_HEADER_SIZE bytes. */
size_t fpdu_peek_header_size(const uint8_t *bytes);
enum fault fpdu_decode_header(const uint8_t *bytes, struct fpdu_header *header);

#define CRC_START UINT32_MAX
uint32_t crc_add(uint32_t crc, const void *bytes, size_t length);
void crc_store(uint32_t crc, uint8_t bytes[CRC_SIZE]);

void terminate_encode(enum fault fault, uint8_t bytes[TERMINATE_SIZE]);
enum fault terminate_decode(const uint8_t bytes[TERMINATE_SIZE]);

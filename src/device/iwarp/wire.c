#include "device/iwarp/wire.h"

#include "base/bytes.h"

#include <isa-l/crc.h>

enum {
    MPA_KEY_SIZE = 16,
    MPA_MARKERS = 0x80,
    MPA_CRC = 0x40,
    MPA_REJECTED = 0x20,
    MPA_ENHANCED = 0x10,
    MPA_ENHANCED_SIZE = 4,
    MPA_PEER_TO_PEER = 0x8000,
    MPA_READY_BY_WRITE = 0x8000,
    MPA_READY_BY_READ = 0x4000,
    MPA_DEPTH_MASK = 0x3fff,

    LENGTH_FIELD_SIZE = 2,
    DDP_TAGGED = 0x80,
    DDP_LAST = 0x40,
    DDP_VERSION = 0x01,
    DDP_VERSION_MASK = 0x03,
    DDP_TAGGED_ERROR = 0x11,
    RDMAP_VERSION = 0x40,
    RDMAP_VERSION_MASK = 0xc0,
    RDMAP_OPCODE_MASK = 0x0f,
};

static const char *mpa_key(bool is_reply)
{
    return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

static unsigned bit(bool is_set, unsigned value)
{
    return is_set ? value : 0;
}

size_t mpa_encode(const struct mpa_frame *frame, uint8_t bytes[MPA_MAX_FRAME])
{
    size_t size = MPA_FIXED_SIZE;

    memcpy(bytes, mpa_key(frame->is_reply), MPA_KEY_SIZE);
    bytes[16] =
        (uint8_t)(bit(frame->wants_markers, MPA_MARKERS) | bit(frame->wants_crc, MPA_CRC) |
                  bit(frame->is_rejection, MPA_REJECTED) | bit(frame->is_enhanced, MPA_ENHANCED));
    bytes[17] = frame->revision;
    if (frame->is_enhanced) {
        store_be16(bytes + 20, (uint16_t)(bit(frame->is_peer_to_peer, MPA_PEER_TO_PEER) |
                                          frame->inbound_reads));
        store_be16(bytes + 22, (uint16_t)(bit(frame->ready_by_write, MPA_READY_BY_WRITE) |
                                          bit(frame->ready_by_read, MPA_READY_BY_READ) |
                                          frame->outbound_reads));
        size += MPA_ENHANCED_SIZE;
    }
    if (frame->greeting_length > 0)
        memcpy(bytes + size, frame->greeting, frame->greeting_length);
    size += frame->greeting_length;
    store_be16(bytes + 18, (uint16_t)(size - MPA_FIXED_SIZE));
    return size;
}

static void decode_enhancement(const uint8_t *bytes, struct mpa_frame *frame)
{
    const uint16_t inbound = load_be16(bytes);
    const uint16_t outbound = load_be16(bytes + 2);

    frame->is_peer_to_peer = inbound & MPA_PEER_TO_PEER;
    frame->ready_by_write = frame->is_peer_to_peer && (outbound & MPA_READY_BY_WRITE);
    frame->ready_by_read = frame->is_peer_to_peer && (outbound & MPA_READY_BY_READ);
    frame->inbound_reads = inbound & MPA_DEPTH_MASK;
    frame->outbound_reads = outbound & MPA_DEPTH_MASK;
}

int mpa_decode(const uint8_t *bytes, size_t length, bool is_reply, struct mpa_frame *frame)
{
    if (memcmp(bytes, mpa_key(is_reply), min_size(length, MPA_KEY_SIZE)) != 0)
        return fail(-EPROTO, "the peer does not speak iWARP");
    if (length < MPA_FIXED_SIZE)
        return MPA_FIXED_SIZE;
    *frame = (struct mpa_frame){
        .is_reply = is_reply,
        .wants_markers = bytes[16] & MPA_MARKERS,
        .wants_crc = bytes[16] & MPA_CRC,
        .is_rejection = is_reply && (bytes[16] & MPA_REJECTED),
        .revision = bytes[17],
        .is_enhanced = bytes[17] >= 2 && (bytes[16] & MPA_ENHANCED),
    };
    const size_t size = MPA_FIXED_SIZE + (size_t)load_be16(bytes + 18);
    const size_t start = MPA_FIXED_SIZE + (size_t)bit(frame->is_enhanced, MPA_ENHANCED_SIZE);
    if (frame->revision < 1 || frame->revision > 2)
        return fail(-EPROTO, "the peer speaks MPA revision %u, not 1 or 2", frame->revision);
    if (size < start || size - start > MAX_GREETING)
        return fail(-EPROTO, "the peer's private data is cut short, or over %d bytes",
                    MAX_GREETING);
    if (length < size)
        return (int)size;
    if (frame->is_enhanced)
        decode_enhancement(bytes + MPA_FIXED_SIZE, frame);
    frame->greeting = bytes + start;
    frame->greeting_length = size - start;
    return (int)size;
}

size_t fpdu_encode_header(const struct fpdu_header *header, uint8_t *bytes)
{
    const bool is_tagged = opcode_is_tagged(header->opcode);
    const size_t size = fpdu_header_size(header->opcode);

    store_be16(bytes, (uint16_t)(size - LENGTH_FIELD_SIZE + header->length));
    bytes[2] = (uint8_t)(bit(is_tagged, DDP_TAGGED) | bit(header->is_last, DDP_LAST) | DDP_VERSION);
    bytes[3] = (uint8_t)(RDMAP_VERSION | (unsigned)header->opcode);
    store_be32(bytes + 4, header->key);
    if (is_tagged) {
        store_be64(bytes + 8, header->address);
    } else {
        store_be32(bytes + 8, queue_of(header->opcode));
        store_be32(bytes + 12, header->sequence);
        store_be32(bytes + 16, (uint32_t)header->address);
    }
    return size;
}

size_t fpdu_peek_header_size(const uint8_t *bytes)
{
    return bytes[2] & DDP_TAGGED ? TAGGED_HEADER_SIZE : UNTAGGED_HEADER_SIZE;
}

enum fault fpdu_decode_header(const uint8_t *bytes, struct fpdu_header *header)
{
    const size_t size = fpdu_peek_header_size(bytes);
    const size_t frame_size = LENGTH_FIELD_SIZE + (size_t)load_be16(bytes);
    const unsigned opcode = bytes[3] & RDMAP_OPCODE_MASK;

    if ((bytes[2] & DDP_VERSION_MASK) != DDP_VERSION ||
        (bytes[3] & RDMAP_VERSION_MASK) != RDMAP_VERSION || frame_size < size)
        return fail(FAULT_FRAMING, "a frame has a bad version or length");
    if (opcode > OPCODE_TERMINATE || fpdu_header_size(opcode) != size)
        return fail(FAULT_OPCODE, "opcode %u is not supported", opcode);
    header->opcode = opcode;
    header->is_last = bytes[2] & DDP_LAST;
    header->length = (uint32_t)(frame_size - size);
    header->key = load_be32(bytes + 4);
    if (size == TAGGED_HEADER_SIZE) {
        header->address = load_be64(bytes + 8);
        return FAULT_NONE;
    }
    if (load_be32(bytes + 8) != queue_of(opcode))
        return fail(FAULT_OPCODE, "opcode %u is on the wrong queue", opcode);
    header->sequence = load_be32(bytes + 12);
    header->address = load_be32(bytes + 16);
    return FAULT_NONE;
}

uint32_t crc_add(uint32_t crc, const void *bytes, size_t length)
{
    return crc32_iscsi((unsigned char *)bytes, (int)length, crc);
}

void crc_store(uint32_t crc, uint8_t bytes[CRC_SIZE])
{
    const uint32_t value = htole32(~crc);

    memcpy(bytes, &value, sizeof value);
}

static const struct {
    uint8_t layer_and_type;
    uint8_t code;
} terminations[] = {
    [FAULT_UNKNOWN_KEY] = {0x01, 0x00},
    [FAULT_FOREIGN_KEY] = {0x01, 0x03},
    [FAULT_BOUNDS] = {0x01, 0x01},
    [FAULT_RIGHTS] = {0x01, 0x02},
    [FAULT_CANNOT_INVALIDATE] = {0x01, 0x09},
    [FAULT_TOO_LONG] = {0x12, 0x05},
    [FAULT_TOO_MANY_READS] = {0x02, 0x07},
    [FAULT_OPCODE] = {0x02, 0x06},
    [FAULT_SEQUENCE] = {0x12, 0x03},
    [FAULT_FRAMING] = {0x02, 0xff},
    [FAULT_CHECKSUM] = {0x20, 0x02},
    [FAULT_NO_BUFFER] = {0x12, 0x02},
    [FAULT_OTHER] = {0x00, 0x00},
};

void terminate_encode(enum fault fault, uint8_t bytes[TERMINATE_SIZE])
{
    bytes[0] = terminations[fault].layer_and_type;
    bytes[1] = terminations[fault].code;
    store_be16(bytes + 2, 0);
}

enum fault terminate_decode(const uint8_t bytes[TERMINATE_SIZE])
{
    /* Others report a bad write as DDP's tagged buffer error. */
    static const enum fault tagged[] = {FAULT_UNKNOWN_KEY, FAULT_BOUNDS, FAULT_FOREIGN_KEY};

    if (bytes[0] == DDP_TAGGED_ERROR && bytes[1] < COUNT_OF(tagged))
        return tagged[bytes[1]];
    for (size_t i = FAULT_NONE + 1; i < COUNT_OF(terminations); i++)
        if (terminations[i].layer_and_type == bytes[0] && terminations[i].code == bytes[1])
            return (enum fault)i;
    return FAULT_OTHER;
}

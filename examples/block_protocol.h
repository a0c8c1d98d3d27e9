/*
 * What block_server.c and block_client.c agree on. In the RPC language:
 *
 *     program BLOCK {
 *         version 1 {
 *             opaque<> READ(extent) = 1;
 *             void WRITE(extent, opaque<>) = 2;
 *             void FLUSH(void) = 3;
 *         } = 1;
 *     } = 0x2000b10c;
 */
#pragma once

#include <endian.h>
#include <stdint.h>

enum {
    BLOCK_PROGRAM = 0x2000b10c, /* from the range that RFC 5531 leaves to users */
    BLOCK_VERSION = 1,
};

enum block_procedure {
    BLOCK_READ = 1,
    BLOCK_WRITE = 2,
    BLOCK_FLUSH = 3,
};

/* Big-endian, as XDR has it. */
struct extent {
    uint64_t offset;
    uint64_t length;
};

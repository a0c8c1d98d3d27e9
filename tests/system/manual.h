/* The names that the manual's C fragments use without declaring them. */
#pragma once

#include "block_protocol.h"

#include <fcntl.h>
#include <ferry/gpu.h>
#include <ferry/lnet.h>
#include <ferry/nfs.h>
#include <ferry/rpc.h>
#include <ferry/server.h>
#include <ferry/transfer.h>

extern struct ferry_context *context;
extern struct ferry_region *region;
extern struct ferry_nfs *nfs;
extern struct ferry_file *file;
extern struct ferry_rpc_client *client;
extern struct ferry_op *op, *ops[], *finished[];
extern struct extent extent;
extern ferry_callback on_read;
extern void *user, *buffer, *buffers[];
extern size_t size;
extern uint64_t offset, offsets[];
extern int64_t length;
extern int i, count, room;
extern bool done;

/*
 * A test double of libcuda.so.1, with two GPUs.
 *
 * Device addresses fault if the CPU touches them, and are reused after a free. Each stream is a
 * thread, whose work finishes late. An allocation's "dma-buf" is a memfd; on the first GPU, what is
 * written through that stays hidden from copies and kernels until a flush.
 */
#pragma once

#include "base/macros.h"
#include "gpu/driver.h"

#define X(name, ...) int name(__VA_ARGS__);
EACH_CUDA_CALL(X)
EACH_NEWER_CUDA_CALL(X)
EACH_TEST_CALL(X)
#undef X

extern struct double_controls controls;

bool is_started(void);
/* The GPU whose context is current, or -1. */
int current_gpu(void);

int open_peer_memory(const void *address, size_t *offset);
/* A copy as the GPU makes it. Returns 0 or a CUDA_ERROR. */
int move_bytes(cuda_address to, cuda_address from, size_t length);
bool is_known_memory(cuda_address address);

/*
 * GPU memory. A CUDA pointer works in grants, transfers and file reads and writes with nothing from
 * this header, which adds waiting for streams, and ways to see and control the path.
 *
 * When an operation completes, a kernel on any stream of that GPU sees what it brought. Work that
 * the GPU still has to do on a buffer is the caller's to wait for, or to name by
 * ferry_op_wait_for_stream().
 */
#ifndef FERRY_GPU_H
#define FERRY_GPU_H

#include <ferry/ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

struct CUstream_st; /* what a cudaStream_t or a CUstream points to */

/*
 * Keeps an idle op's next grant, transfer, read or write off its buffer until all that `stream` has
 * been given so far is done. If the stream fails, so does the operation, with -EIO. Its time limit
 * runs meanwhile. A second call replaces the first, and any other operation of the op, such as an
 * open or a message, uses it up without waiting. NULL is the legacy default stream of the calling
 * thread's current GPU. If this fails, the next operation waits for nothing.
 */
int ferry_op_wait_for_stream(struct ferry_op *op, struct CUstream_st *stream);

enum ferry_gpu_path {
    FERRY_GPU_NONE,   /* no GPU memory was moved */
    FERRY_GPU_DIRECT, /* between the adapter and the GPU */
    FERRY_GPU_STAGED, /* some or all of it through host memory */
};

/*
 * The path of an op's latest operation, or with a NULL op, of the context's latest blocking call.
 * `*reason`, unless `reason` is NULL, says why it was staged, or is "". It lasts for good.
 */
enum ferry_gpu_path ferry_gpu_path(const struct ferry_context *context, const struct ferry_op *op,
                                   const char **reason);
/* "none", "direct" or "staged". */
const char *ferry_gpu_path_name(enum ferry_gpu_path path);

/* Makes what the context would stage fail instead, with -EOPNOTSUPP and the reason. */
void ferry_gpu_refuse_staging(struct ferry_context *context, bool refuses);

/* The calls below load and start NVIDIA's driver, or fail with -ENODEV and say why not. */

struct ferry_gpu_info {
    int ordinal; /* CUDA's number for it */
    const char *name;
    const char *pci_address;
    /* What to expect of a large read into it over the best adapter. A refusal shows only in use. */
    enum ferry_gpu_path path;
    const char *reason;  /* why it is staged, or "" */
    const char *adapter; /* the nearest that can reach it, or "" */
};

/* Calls `visit` for each GPU. The strings last for that call. */
int ferry_list_gpus(struct ferry_context *context,
                    void (*visit)(void *user, const struct ferry_gpu_info *info), void *user);

/* cudaMalloc() and cudaFree(), for a program that is built without CUDA. They may block. */
int ferry_gpu_allocate(int ordinal, size_t length, void **memory);
/* NULL is harmless. */
void ferry_gpu_free(void *memory);

#ifdef __cplusplus
}
#endif

#endif

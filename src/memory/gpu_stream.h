/* Marks: learning, with no thread waiting, that a caller's CUDA stream has reached a point. */
#pragma once

#include "memory/gpu.h"

struct stream_mark;

/* `reached` runs later, from the loop, and the mark is gone by then. A failed stream gives -EIO. */
int stream_mark_set(struct gpus *gpus, struct CUstream_st *stream,
                    void (*reached)(void *owner, int status), void *owner,
                    struct stream_mark **mark);
/* Nothing follows, and the context may be freed however long the stream takes. */
void stream_mark_drop(struct stream_mark *mark);

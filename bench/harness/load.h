/*
 * The main program of a contender that is a library. It keeps `depth` operations in flight, checks
 * their bytes and times them, in the same way for all. A contender defines `contender`.
 */
#pragma once

#include "trial.h"

#include <sys/uio.h>

/* A place in the queue, with a buffer of its own from malloc(). */
struct slot {
    unsigned index;
    unsigned turns;  /* operations so far */
    uint64_t offset; /* in the file or the server's store */
    struct iovec *pieces;
};

/* How each message and each request for a transfer begins. A message's reply is a copy of it. */
struct request {
    uint64_t offset;
    uint64_t slot;
};

struct contender {
    /* FERRY or GANESHA, for one that does file work. */
    const char *file_server;
    /* For any other: its server, in a forked process, until that is killed. Transfers come from
       `store`, which has STORE_SIZE bytes. */
    void (*serve)(void *store);

    /* Makes the client ready, and returns its name and version. */
    const char *(*connect)(void);
    /* Starts an operation. Its end is reported by load_done(), but not from within this call. */
    void (*start)(struct slot *slot);
    void (*progress)(void);
    /* For WORK_GRANT, instead of those two: opens the buffer, makes its key, and closes it. */
    void (*grant)(const struct slot *slot);
    /* Optional, and not timed. Commits what was written, or tidies up. */
    void (*finish)(void);
};

#define STORE_OFFSETS 16
#define STORE_STEP (4 * KIB)
#define STORE_SIZE (trial.shape.size + STORE_OFFSETS * STORE_STEP)

extern const struct contender contender;
extern struct slot slots[MOST_DEPTH];

/* Checks the slot's buffer, and may start its next operation. */
void load_done(struct slot *slot);
/* The same for file work, given the bytes moved or the size in the attributes. */
void load_file_done(struct slot *slot, uint64_t size);
/* The same for a reply, given its bytes. */
void load_replied(const void *reply, size_t length);

/* READ_FILE or WRITE_FILE, as the work needs. */
const char *load_file_name(void);

/* Between the client and its forked server, for addresses and keys: one message each. */
void tell_other_end(const void *data, size_t length);
size_t hear_other_end(void *data, size_t size);

/*
 * Finds the files of handles whose place is not known. Opening by handle needs privilege, so it
 * walks the export: one walk, on its own thread, for all who are waiting.
 */
#pragma once

#include "base/table.h"
#include "base/workers.h"
#include "nfs/server/export.h"

struct search {
    struct handle handle; /* set by the caller */
    int status;           /* 0 if the handle is worth resolving again, or a negative errno */

    struct task completion;
    struct loop *loop;
    struct file_id file;
    uint64_t ticket;
    UT_hash_handle hh;
};

struct finder {
    struct export *export;
    struct workers walker;
    struct job job;
    _Atomic uint64_t walks;
    atomic_bool is_stopping;

    pthread_mutex_t lock; /* for the rest */
    struct search *searches;
    struct list newcomers; /* the searches that have not had a quick look yet */
    uint64_t next_ticket;
    bool is_running;
};

void finder_init(struct finder *finder, struct export *export);
/* From any thread: makes searches, present and future, end soon. */
void finder_stop(struct finder *finder);
void finder_destroy(struct finder *finder);

/* From any thread. `done` runs on `loop`. */
void finder_search(struct finder *finder, struct search *search, struct loop *loop,
                   void (*done)(struct task *completion));

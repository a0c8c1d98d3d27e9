/* A grantor's life, and the local side of transfers: what a connection needs of this layer. */
#pragma once

#include "grant/grant.h"
#include "grant/region.h"

struct grantor_setup {
    struct loop *loop;
    struct region_table *regions;
    const char *strategy; /* NULL is "auto" */
    uint32_t depth;
    uint32_t fmr_pages; /* 0 is the default */
    bool never_grants;
    struct task *on_room; /* deferred when a local_map() that had to wait may succeed */
};

/* Fails, naming the strategies that there are, unless `name` is one or NULL. */
int strategy_check_name(const char *name);
/* Writes the names of those that an adapter has, parted by ", ". */
void strategy_list(const struct adapter *adapter, char *text, size_t size);

int grantor_new(const struct grantor_setup *setup, struct grantor **grantor);
/* It is detached, and has no grant or local map left. */
void grantor_free(struct grantor *grantor);

/* Readies it for a queue pair's adapter, and returns the domain in which to start that. */
int grantor_attach(struct grantor *grantor, struct qp *qp, struct domain **domain);
/* From `connected` on, grants can be made. */
void grantor_start(struct grantor *grantor);
/* When the queue pair has closed. */
void grantor_detach(struct grantor *grantor);

#define LOCAL_PIECES 16

/* The source of a write or the sink of a read, as one work can name it. */
struct local_map {
    struct scatter list; /* for the work, with `keys` */
    struct key *keys[LOCAL_PIECES];

    bool is_sink;
    size_t pin_count;
    struct pin *pins[LOCAL_PIECES];
    struct iovec pieces[LOCAL_PIECES];
    struct bounce_slot *slot;
    struct scatter original; /* of a sink that is bounced */
};

/* Maps some of the front of `list`, and leaves how much in `map->list`. -EAGAIN means later. */
int local_map(struct grantor *grantor, struct local_map *map, struct scatter list, bool is_sink);
void local_unmap(struct grantor *grantor, struct local_map *map, bool has_succeeded);

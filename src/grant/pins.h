/*
 * Pins: plain keys, counted against the budget. A region's are kept and shared between threads;
 * any other lasts for one use, because nothing tells Ferry when its memory is unmapped.
 */
#pragma once

#include "grant/region.h"

#define RECENT_PINS 32

struct pin {
    struct key *key;
    struct region_table *table;
    struct iovec range;
    unsigned access;
    size_t charge; /* against the budget */

    atomic_int users; /* PIN_DROPPED once a region's key is gone */

    /* For GPU memory. */
    void *alias; /* by which works name its first byte */
    struct list in_operation;
    struct list in_connection;

    /* For a region's pin. */
    bool is_cached;
    const struct loop *owner; /* of a key with remote rights: only its thread may destroy it */
    atomic_uint references;   /* to this structure */
    struct list in_region;
    struct list in_table;
};

/* One connection's way to pins. It remembers recent ones, so that using them again takes no lock.
 */
struct pinner {
    struct loop *loop;
    struct region_table *table;
    const struct adapter *adapter;
    struct domain *domain;
    struct pin *latest;
    struct pin *recent[RECENT_PINS];
};

/* With `drops_domain`, also unpins every region for its domain. */
void pinner_clear(struct pinner *pinner, bool drops_domain);

/* Each of these fails with -ENOBUFS if the budget or the kernel's limit leaves no room. */

/* Pins exactly `range`, until pin_release(). */
int pin_once(struct pinner *pinner, struct iovec range, unsigned access, struct pin **pin);
/* The same, for a small range that is left out of the budget. */
int pin_unbudgeted(struct pinner *pinner, struct iovec range, unsigned access, struct pin **pin);
/*
 * Gets the pin of the region, or of the part of a huge one, that holds `address`. Fails with
 * -ENOENT, and no line, if there is no such region. Remote rights in `access` make it a standing
 * key.
 */
int pin_region(struct pinner *pinner, const void *address, unsigned access, struct pin **pin);
/* Pins the front of `run` by whichever of those applies, and cuts `run` to what is covered. */
int pin_run(struct pinner *pinner, struct iovec *run, unsigned access, struct pin **pin);
/* As pin_once(), but it is not counted against the budget, and fails as the device does. */
int pin_gpu(struct pinner *pinner, const struct gpu_range *memory, unsigned access,
            struct pin **pin);
void pin_release(struct pin *pin);

/* After -EFAULT: the kernel will not pin a disk file's shared mapping for writing, though a copy
   into it is safe. Only for memory that is about to be written, since this dirties it. */
bool is_writable_unpinned(struct scatter list);

bool pinner_knows(struct pinner *pinner, const void *address);

/* How many bytes the pin covers from `address`. */
static inline size_t pin_length_from(const struct pin *pin, const void *address)
{
    return range_length_from(pin->range, address);
}

/* With the table's lock held: drops all of a region's pins, or fails with -EBUSY. */
int region_drop_pins(struct ferry_region *region, const struct loop *loop);

/*
 * Pins over GPU memory. One connection caches, for each allocation, its export and a pin with no
 * remote rights. A key that the peer can use lasts for one operation.
 */
#pragma once

#include "grant/gpu_use.h"
#include "grant/pins.h"

#define MOST_CACHED_ALLOCATIONS 32

struct gpu_cache {
    struct pinner *pinner;
    struct list entries;     /* the latest used first */
    struct list shared_keys; /* of operations, which may outlast the domain */
    struct timer trim;
};

void gpu_cache_init(struct gpu_cache *cache, struct pinner *pinner);
void gpu_cache_drain(struct gpu_cache *cache);

/*
 * Each pins the front of `run`, which lies in `place`, and cuts `run` to what is covered. They fail
 * with -ENOBUFS if the driver or the adapter refuses.
 */

int gpu_pin_local(struct gpu_cache *cache, const struct gpu_place *place, struct iovec *run,
                  struct pin **pin);
int gpu_pin_once(struct gpu_cache *cache, const struct gpu_place *place, struct iovec *run,
                 unsigned access, struct pin **pin);
/* Finds a key among those of `use`, or makes one that also covers up to `beyond` more bytes. */
int gpu_pin_shared(struct gpu_cache *cache, const struct gpu_place *place, struct iovec *run,
                   size_t beyond, unsigned access, struct gpu_use *use, struct pin **pin);

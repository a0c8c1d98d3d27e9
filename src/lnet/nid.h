/* A NID has 16 bits for the kind of network, 16 for its number, and an IPv4 address. */
#pragma once

#include "base/address.h"

#include <ferry/lnet.h>

struct nid_text {
    char text[FERRY_LNET_NID_SIZE];
};

static inline uint32_t nid_network(uint64_t nid)
{
    return (uint32_t)(nid >> 32);
}

struct nid_text nid_text(uint64_t nid);
union address nid_address(uint64_t nid, uint16_t port);
/* Fails unless it names one host on an o2ib network. */
int nid_check(uint64_t nid);
/* Of two nodes that dial each other at once, whether the first one's connection is kept. */
bool nid_wins_race(uint64_t nid, uint64_t other);

/* What `lnet` and `bench` share. All but the first run on a fiber, and report their failures. */
#pragma once

#include "json_output.h"

#include <ferry/lnet.h>

/* Where `lnet serve` has a buffer for `bench` to PUT into, and another for it to GET from. */
#define BENCH_PORTAL (FERRY_LNET_PORTALS - 1)
#define BENCH_MATCH_BITS UINT64_C(0x6665727279)

struct lnet_client {
    uint64_t peer;
    int port;       /* 0 is LNet's own */
    uint32_t depth; /* 0 is the default */

    struct ferry_lnet *node;
    struct ferry_lnet_ping answer;
    struct ferry_lnet_peer_info link;
};

/* Returns 0 or an exit status. */
int lnet_parse_nid(const char *text, uint64_t *nid);

/* Opens a node on the route to the peer, and connects by a ping. Close it whatever the result. */
int lnet_client_open(struct lnet_client *client);
/* Leaves the answer, and how it came, in the client. */
int lnet_client_ping(struct lnet_client *client);
void lnet_client_close(struct lnet_client *client);

/* The test of the promise: a grant ends, and the peer then uses its old descriptor. */
#pragma once

#include "support/peers.h"

/* What the owner keeps in a buffer that it has got back, and what the peer tries to put there. */
#define SECRET 0x5e
#define INTRUSION 0x17

enum ending {
    ENDING_SUCCESS,
    ENDING_ERROR,
    ENDING_TIMEOUT,
    ENDING_CANCEL,
    ENDING_DISCONNECT, /* and the descriptor is tried on a new connection */
    ENDING_RECONNECT,
};

enum verdict {
    VERDICT_REFUSED,  /* no byte moved, and the connection was reset */
    VERDICT_HARMLESS, /* none of the owner's bytes was reached, but the connection lives */
    VERDICT_BREACHED,
};

/* Small enough for "auto" to bounce it, and large enough not to. */
#define SMALL_GRANT ((size_t)3000)
#define LARGE_GRANT (260 * KIB)

/* Fills near's arena with SECRET, and has far use the descriptor on it. */
enum verdict try_descriptor(const struct ferry_descriptor *descriptor,
                            enum ferry_direction direction, size_t length);

/* `global` has its region released after the revoke, since only that ends its access. */
enum verdict replay_after(enum ending ending, enum ferry_direction direction, size_t length);
/* Releases near's region and declares it again, if the strategy is `global`. */
void end_standing_access(void);

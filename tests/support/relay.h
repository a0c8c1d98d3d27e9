/* Passes TCP connections on, with faults to order. It runs in the turns of a context. */
#pragma once

#include <ferry/ferry.h>

struct relay;

/* Listens on the loopback address. It lasts as long as the process. */
int relay_open(struct ferry_context *context, uint16_t port, const char *to_host, uint16_t to_port,
               struct relay **relay);

/* Resets the connection that carries the last of the next `bytes`, in either direction. */
void relay_cut(struct relay *relay, size_t bytes);
/* Passes nothing for a while. */
void relay_stall(struct relay *relay, unsigned milliseconds);
/* Passes the next `count` pieces one in each turn, with at most `size` bytes in each. */
void relay_split(struct relay *relay, size_t size, unsigned count);
/* Resets the next client that sends, but delivers what it sent to the server later. */
void relay_strand(struct relay *relay, unsigned milliseconds);

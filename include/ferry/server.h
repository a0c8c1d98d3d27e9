/*
 * An NFSv3 server that exports one folder as "/", with MOUNT on the same ports.
 *
 * It runs on threads of its own, which block every signal. Clients act as this process's user, and
 * only inside the folder. The calls here may be made from any thread.
 */
#ifndef FERRY_SERVER_H
#define FERRY_SERVER_H

#include <ferry/ferry.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ferry_server;

#define FERRY_ANY_PORT (-1) /* a free one is picked */
#define FERRY_NO_PORT (-2)  /* for `tcp_port`: TCP is off */

struct ferry_server_options {
    size_t size;
    bool writable;
    /* By default only this user on this host can connect, by shm. TCP needs an address here. Naming
       an RDMA device leaves TCP on, since other clients reach MOUNT there. */
    const struct ferry_listen_options *listen;
    int port;                        /* for RDMA; 20049 by default */
    int tcp_port;                    /* by default 2049, or none if that is taken and RDMA is on */
    uint32_t threads;                /* event loops; by default one for each usable CPU, up to 4 */
    struct ferry_instance *instance; /* by default a new one */
};
#define FERRY_SERVER_OPTIONS(...) FERRY_SIZED(ferry_server_options, __VA_ARGS__)

/* Once this returns 0, clients are being served. */
int ferry_server_open(const char *directory, const struct ferry_server_options *options,
                      struct ferry_server **server);
/* Drops every client, waits for the requests in progress, and frees. NULL is harmless. */
void ferry_server_close(struct ferry_server *server);

/* The strings below last until the server is closed. */

/* 0 if it serves only TCP. */
uint16_t ferry_server_port(const struct ferry_server *server);
/* 0 if TCP is off. */
uint16_t ferry_server_tcp_port(const struct ferry_server *server);
/* Such as "shm, iwarp, tcp". */
const char *ferry_server_devices(const struct ferry_server *server);
/* Why TCP is off although there is an address to listen on, or NULL. */
const char *ferry_server_why_no_tcp(const struct ferry_server *server);
/* Why its file handles will go stale at a restart, or NULL if they will not. */
const char *ferry_server_why_handles_expire(const struct ferry_server *server);

/* The server's own counters, such as "nfs.read" and "bytes_read", then those of
   ferry_counter_name(). NULL past the last. */
const char *ferry_server_counter_name(unsigned index);
/* The sum over the server's threads, or -ENOENT for an unknown name. */
int64_t ferry_server_counter(const struct ferry_server *server, const char *name);

#ifdef __cplusplus
}
#endif

#endif

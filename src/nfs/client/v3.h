/* What the files of NFS version 3 share. */
#pragma once

#include "nfs/client/client.h"

#define V3_SMALL_RESULTS 512 /* enough for any reply that carries no data, names or path */

struct export
{
    char *path; /* tidy and absolute, but "" for the top */
    bool is_mounted;
    struct volume volume;
};

/* A client's attachment. */
struct v3_client {
    struct link mountd;     /* has no client if MOUNT is answered on the NFS connections */
    struct link rpcbind;    /* has one only while mountd is being looked for */
    struct export *exports; /* in the order of a walk through the tree */
    size_t export_count;
    bool lacks_readdirplus;
};

static inline struct v3_client *v3_of(const struct request *request)
{
    return request->nfs->attachment;
}

void v3_start(struct request *request);
/* Takes the status that begins a reply: 0, or an error with its line. */
int v3_take_status(int status, struct xdr_reader *results);

/* v3_mount.c: talking to rpcbind and mountd. */

void v3_attach(struct request *request);
void v3_detach(struct ferry_nfs *nfs);
/* Mounts the export, then starts the request again. */
void v3_mount(struct request *request, struct export *export);

/* v3_exports.c: the folders that lead to the exports, which version 3 itself lacks. */

int v3_take_exports(struct v3_client *v3, struct xdr_reader *results);
void v3_free_exports(struct v3_client *v3);
void v3_find_root(struct request *request);
/* Carries out a request whose node has no volume. */
void v3_serve_locally(struct request *request);

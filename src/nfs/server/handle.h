/* The server's file handles. docs/server.md has the layout. */
#pragma once

#include "nfs/nfs3.h"
#include "nfs/server/volume.h"

#define HANDLE_KEY_BYTES 16
#define HANDLE_HASH_BYTES 16

/* As on the wire. */
struct handle {
    uint8_t version[4];
    uint8_t volume[8];
    uint8_t inode[8];
    uint8_t identity[HANDLE_HASH_BYTES];
    uint8_t seal[HANDLE_HASH_BYTES];
};

/* Names one file at a time, but may name another once that is deleted. */
struct file_id {
    uint64_t volume;
    uint64_t inode;
};

struct handle_keys {
    struct {
        uint8_t identity[HANDLE_KEY_BYTES];
        uint8_t seal[HANDLE_KEY_BYTES];
    } stored;
    uint8_t this_run[HANDLE_KEY_BYTES]; /* for files that have no lasting identity */
};

/* Returns 1 if the handle will outlast this run, 0 if not, or a negative errno. */
int handle_make(const struct handle_keys *keys, int fd, const struct volume *volume, uint64_t inode,
                struct handle *handle);
bool handle_is_genuine(const struct handle_keys *keys, const struct handle *handle);

static inline struct file_id handle_file_id(const struct handle *handle)
{
    return (struct file_id){load_be64(handle->volume), load_be64(handle->inode)};
}

static inline bool file_id_equals(struct file_id a, struct file_id b)
{
    return a.volume == b.volume && a.inode == b.inode;
}

static inline bool handle_equals(const struct handle *a, const struct handle *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* The seal is a hash already. */
static inline uint32_t handle_hash(const struct handle *handle)
{
    return load_be32(handle->seal);
}

/* False if what was there cannot be a handle of this server's. */
static inline bool handle_get(struct xdr_reader *in, struct handle *handle)
{
    const struct xdr_bytes bytes = xdr_get_bytes(in, NFS3_MAX_HANDLE);

    if (bytes.length != sizeof *handle)
        return false;
    memcpy(handle, bytes.data, sizeof *handle);
    return true;
}

static inline void handle_put(struct xdr_writer *out, const struct handle *handle)
{
    xdr_put_bytes(out, handle, sizeof *handle);
}

/*
 * Files on an NFS server. ferry.h has the rules on errors, blocking and threads. What a call gives
 * back through a pointer is stored by the time it completes, so that pointer must last until then.
 *
 * Paths. A client sees the server's exports at their own paths, under read-only folders that lead
 * to them. An absolute `path` starts at the top of that tree. A relative one starts at `folder`,
 * which is an open folder, or with NULL at the path of the client's URL; "" is that place itself.
 * Nothing is cached, so each name in a path costs a round trip: for many files, open their folder.
 *
 * Symbolic links are followed as by the system call of the same name, 40 at most. An absolute link
 * starts at the top of the client's tree. ".." fails with -EXDEV there, and in version 3 at the top
 * of each export.
 */
#ifndef FERRY_NFS_H
#define FERRY_NFS_H

#include <ferry/ferry.h>

#include <fcntl.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FERRY_NAME_MAX 255  /* bytes in a name */
#define FERRY_PATH_MAX 4096 /* bytes in a path or a link's target, with the NUL */

struct ferry_nfs;  /* a client of one server */
struct ferry_file; /* an open file or folder */

/*
 * URLs: nfs://HOST[:PORT][/PATH][?NAME=VALUE&...], or HOST:/PATH, whose path is taken literally.
 * The parameters are `version`, `nfsport` (NFS over TCP), `mountport`, and `address`, which may be
 * repeated: a further address of the same server, to spread connections over.
 */

struct ferry_url {
    const char *host;             /* in lower case, without brackets */
    const char *path;             /* decoded and absolute, with no doubled or trailing slash */
    bool trailing_slash;          /* one was written, so a folder is meant */
    uint16_t port;                /* 0 if not given, as are the next two */
    uint16_t nfs_port;            /* `nfsport` */
    uint16_t mount_port;          /* `mountport` */
    const char *version;          /* or NULL */
    const char *const *addresses; /* ends with NULL */
};

/* Whether `text` is meant as a URL, sound or not, rather than as a local path. */
bool ferry_is_url(const char *text);
/* Fails with -EINVAL or -ENAMETOOLONG. Resolves no name. */
int ferry_url_parse(const char *text, struct ferry_url **url);
/* NULL is harmless. */
void ferry_url_free(struct ferry_url *url);
/* Whether they differ only in their paths, so that one client serves both. */
bool ferry_url_same_server(const struct ferry_url *a, const struct ferry_url *b);

/* Clients. */

/*
 * Connects to the URL's server. Its path need not exist; a refused export shows when it is used.
 * Unless a version is named it takes 4.1, or 3 if 4.1 fails or more of the path exists under 3.
 */
int ferry_nfs_connect(struct ferry_context *context, const char *url,
                      const struct ferry_options *options, struct ferry_nfs **nfs,
                      struct ferry_op *op);
/*
 * Ends any session, giving the server 2 s at most, and frees the client. Refuses with -EBUSY while
 * it has open files or running operations. Otherwise the client is not to be used again.
 */
int ferry_nfs_disconnect(struct ferry_nfs *nfs, struct ferry_op *op);

/* What was chosen. The strings last as long as the client. */
const char *ferry_nfs_device(const struct ferry_nfs *nfs);
const char *ferry_nfs_registration(const struct ferry_nfs *nfs); /* "none" on TCP */
const char *ferry_nfs_version(const struct ferry_nfs *nfs);
unsigned ferry_nfs_connections(const struct ferry_nfs *nfs);

/* Attributes. */

struct ferry_stat {
    uint32_t mode; /* type and permissions, as in struct stat */
    uint32_t links;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    uint64_t used; /* bytes of storage */
    uint64_t file_system;
    uint64_t inode;
    uint32_t device_major; /* of a device node */
    uint32_t device_minor;
    struct timespec accessed;
    struct timespec modified;
    struct timespec changed;
};

enum ferry_attribute {
    FERRY_SET_MODE = 1 << 0,
    FERRY_SET_UID = 1 << 1,
    FERRY_SET_GID = 1 << 2,
    FERRY_SET_SIZE = 1 << 3,
    FERRY_SET_ACCESSED = 1 << 4,
    FERRY_SET_MODIFIED = 1 << 5,
};

/* Copied by the calls that take it. A time whose tv_nsec is UTIME_NOW is the server's own. */
struct ferry_change {
    unsigned set; /* which of the rest count: FERRY_SET_... */
    uint32_t mode;
    uint32_t uid;
    uint32_t gid;
    uint64_t size;
    struct timespec accessed;
    struct timespec modified;
};

struct ferry_space {
    uint64_t total_bytes;
    uint64_t free_bytes;
    uint64_t available_bytes; /* to this user */
    uint64_t total_files;
    uint64_t free_files;
    uint64_t available_files;
};

/* By path. Where `flags` is not described it is 0, or O_NOFOLLOW to mean a last link itself. */

/*
 * `flags` is O_RDONLY, O_WRONLY or O_RDWR, with any of O_CREAT, O_EXCL, O_TRUNC, O_DIRECTORY,
 * O_NOFOLLOW and O_SYNC, as for open(2). No umask applies to `mode`. The server may leave checking
 * permission to each read and write.
 */
int ferry_nfs_open(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path, int flags,
                   uint32_t mode, struct ferry_file **file, struct ferry_op *op);
int ferry_nfs_stat(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path, int flags,
                   struct ferry_stat *stat, struct ferry_op *op);
int ferry_nfs_change(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path, int flags,
                     const struct ferry_change *change, struct ferry_op *op);
/* Of the file system that holds `path`. */
int ferry_nfs_space(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                    struct ferry_space *space, struct ferry_op *op);
/* Also opens the new folder, unless `made` is NULL. */
int ferry_nfs_mkdir(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                    uint32_t mode, struct ferry_file **made, struct ferry_op *op);
int ferry_nfs_rmdir(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                    struct ferry_op *op);
/* Removes anything but a folder. If it is open, calls on it may then fail with -ESTALE. */
int ferry_nfs_remove(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                     struct ferry_op *op);
/* Replaces `new_path` in one step. Fails with -EXDEV between exports or file systems. */
int ferry_nfs_rename(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                     struct ferry_file *new_folder, const char *new_path, struct ferry_op *op);
int ferry_nfs_link(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                   struct ferry_file *new_folder, const char *new_path, struct ferry_op *op);
/* Makes `path` a symbolic link to `target`. */
int ferry_nfs_symlink(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                      const char *target, struct ferry_op *op);
/* Stores the target with a NUL and returns its length, or fails with -ERANGE. */
int ferry_nfs_readlink(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                       char *target, size_t size, struct ferry_op *op);

/* Open files. Any number of operations may run on one at once, in no set order. */

/*
 * Syncs the file if it has unsaved writes, then frees it, whatever the result. Refuses with -EBUSY,
 * and leaves it open, while operations on it or relative to it are running.
 */
int ferry_file_close(struct ferry_file *file, struct ferry_op *op);

/* The attributes that it had when it was opened. They last until it is closed. */
const struct ferry_stat *ferry_file_opened_stat(const struct ferry_file *file);
int ferry_file_stat(struct ferry_file *file, struct ferry_stat *stat, struct ferry_op *op);
int ferry_file_change(struct ferry_file *file, const struct ferry_change *change,
                      struct ferry_op *op);
int ferry_file_truncate(struct ferry_file *file, uint64_t size, struct ferry_op *op);

/*
 * Reads and writes of any size, split and pipelined. The result is the number of bytes, which is
 * all of them unless a read met the end of the file. After a failure any part may have been moved.
 */
int64_t ferry_file_read(struct ferry_file *file, void *buffer, size_t length, uint64_t offset,
                        struct ferry_op *op);
int64_t ferry_file_write(struct ferry_file *file, const void *buffer, size_t length,
                         uint64_t offset, struct ferry_op *op);
int64_t ferry_file_readv(struct ferry_file *file, const struct iovec *pieces, size_t count,
                         uint64_t offset, struct ferry_op *op);
int64_t ferry_file_writev(struct ferry_file *file, const struct iovec *pieces, size_t count,
                          uint64_t offset, struct ferry_op *op);

struct ferry_range {
    uint64_t offset;
    void *buffer;
    size_t length;
    size_t moved; /* set on success: `length`, or less where a read met the end of the file */
};

/* Many ranges as one operation, whose result is their total. The array is Ferry's until then. */
int64_t ferry_file_read_ranges(struct ferry_file *file, struct ferry_range *ranges, size_t count,
                               struct ferry_op *op);
int64_t ferry_file_write_ranges(struct ferry_file *file, struct ferry_range *ranges, size_t count,
                                struct ferry_op *op);

/*
 * Puts every write that has completed on the server's stable storage. Without O_SYNC, none is safe
 * before that. Fails with -ENOTRECOVERABLE if the server restarted or dropped writes since the
 * first one not yet synced: write again all that was written since the last sync that succeeded.
 * Each loss is reported once, by a sync or by ferry_file_close(). If the server cannot flush, this
 * fails with the server's error, and the next sync reports a loss.
 */
int ferry_file_sync(struct ferry_file *file, struct ferry_op *op);

struct ferry_entry {
    const char *name;       /* never "", "." or "..", and without a slash */
    struct ferry_stat stat; /* a link's own; all zero but `inode` if the server withholds them */
};

/*
 * Fetches a folder's next entries, in the server's order, and returns how many: 0 at the end. They
 * last until the next listing of this open folder, or its close. One listing runs on it at a time.
 */
int ferry_file_list(struct ferry_file *folder, const struct ferry_entry **entries,
                    struct ferry_op *op);
/* Makes the next listing start from the beginning. None may be running. */
void ferry_file_rewind(struct ferry_file *folder);

#ifdef __cplusplus
}
#endif

#endif

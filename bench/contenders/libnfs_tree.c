/*
 * A tree copied one file at a time through libnfs's blocking calls, against NFS-Ganesha. It knows
 * the names and sizes beforehand, and writes straight to the final names. Closing a file commits
 * it.
 */
#include "harness/tree.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include <nfsc/libnfs.h>

#ifdef LIBNFS_API_V2
#define WHOLE_FILE buffer, trial.shape.size, 0
#else
#define WHOLE_FILE 0, trial.shape.size, buffer
#endif

static struct file_server server;
static struct nfs_context *nfs;
static char *buffer;

static void must(int result)
{
    if (result < 0)
        trial_fail("libnfs: %s", nfs_get_error(nfs));
}

static void put_file(const char *local, const char *remote)
{
    const int source = open(local, O_RDONLY);
    struct nfsfh *file;

    if (source < 0 || read(source, buffer, trial.shape.size) < 0)
        trial_fail("cannot read %s: %m", local);
    close(source);
    must(nfs_creat(nfs, remote, 0644, &file));
    must(nfs_pwrite(nfs, file, WHOLE_FILE));
    must(nfs_close(nfs, file));
}

static void get_file(const char *local, const char *remote)
{
    const int sink = open(local, O_WRONLY | O_CREAT | O_EXCL, 0644);
    struct nfsfh *file;

    must(nfs_open(nfs, remote, O_RDONLY, &file));
    must(nfs_pread(nfs, file, WHOLE_FILE));
    must(nfs_close(nfs, file));
    if (sink < 0 || write(sink, buffer, trial.shape.size) < 0)
        trial_fail("cannot write %s: %m", local);
    close(sink);
}

static void make_folder(const struct tree_copy *order, const char *local, const char *remote)
{
    if (order->is_upload)
        must(nfs_mkdir(nfs, remote));
    else if (mkdir(local, 0755) < 0)
        trial_fail("cannot make %s: %m", local);
}

static void copy(const struct tree_copy *order)
{
    const struct nfs_url *const url = nfs_parse_url_dir(nfs, server.url);
    char local[PATH_MAX];
    char remote[PATH_MAX];

    must(url ? nfs_mount(nfs, url->server, url->path) : -1);
    snprintf(remote, sizeof remote, "/%s", order->remote);
    make_folder(order, order->local, remote);
    for (int folder = 0; folder < TREE_FOLDERS; folder++) {
        snprintf(local, sizeof local, "%s/%d", order->local, folder);
        snprintf(remote, sizeof remote, "/%s/%d", order->remote, folder);
        make_folder(order, local, remote);
        for (int file = 0; file < TREE_FILES_IN_FOLDER; file++) {
            snprintf(local, sizeof local, "%s/%d/%d", order->local, folder, file);
            snprintf(remote, sizeof remote, "/%s/%d/%d", order->remote, folder, file);
            (order->is_upload ? put_file : get_file)(local, remote);
        }
    }
}

int main(void)
{
    char name[128];

    trial_begin();
    server = trial_file_server("GANESHA");
    buffer = trial_allocate(1, trial.shape.size);
    nfs = nfs_init_context();
    if (!nfs)
        trial_fail("libnfs did not start");
    snprintf(name, sizeof name, "Ganesha %s + libnfs %s", trial_setting("BENCH_GANESHA_VERSION"),
             trial_setting("BENCH_LIBNFS_VERSION"));
    tree_trial(&server, copy, name);
}

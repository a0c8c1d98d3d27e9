/* Reading and setting attributes, by path or of an open file. */
#include "nfs/client/job.h"

#include <sys/stat.h>

void stat_of(const struct nfs_attributes *attributes, struct ferry_stat *stat)
{
    *stat = (struct ferry_stat){
        .mode = attributes->mode,
        .links = attributes->links,
        .uid = attributes->uid,
        .gid = attributes->gid,
        .size = attributes->size,
        .used = attributes->used,
        .file_system = attributes->file_system,
        .inode = attributes->file_id,
        .device_major = attributes->device_major,
        .device_minor = attributes->device_minor,
        .accessed = attributes->accessed,
        .modified = attributes->modified,
        .changed = attributes->changed,
    };
}

static bool is_time(struct timespec time)
{
    return time.tv_nsec == UTIME_NOW || (time.tv_nsec >= 0 && time.tv_nsec < SECOND);
}

static int changes_of(const struct ferry_change *change, struct nfs_changes *changes)
{
    static const struct {
        unsigned public;
        unsigned own;
    } bits[] = {
        {FERRY_SET_MODE, NFS_SET_MODE},         {FERRY_SET_UID, NFS_SET_UID},
        {FERRY_SET_GID, NFS_SET_GID},           {FERRY_SET_SIZE, NFS_SET_SIZE},
        {FERRY_SET_ACCESSED, NFS_SET_ACCESSED}, {FERRY_SET_MODIFIED, NFS_SET_MODIFIED},
    };
    unsigned unknown = change->set;

    *changes = (struct nfs_changes){
        .mode = change->mode & ALLPERMS,
        .uid = change->uid,
        .gid = change->gid,
        .size = change->size,
        .accessed = change->accessed,
        .modified = change->modified,
    };
    for (size_t i = 0; i < COUNT_OF(bits); i++) {
        if (change->set & bits[i].public)
            changes->which |= bits[i].own;
        unknown &= ~bits[i].public;
    }
    if (unknown)
        return fail(-EINVAL, "`set` has bits that are not FERRY_SET_ flags");
    if (((change->set & FERRY_SET_ACCESSED) && !is_time(change->accessed)) ||
        ((change->set & FERRY_SET_MODIFIED) && !is_time(change->modified)))
        return fail(-EINVAL, "a time's tv_nsec must be from 0 to 999999999, or UTIME_NOW");
    if ((change->set & FERRY_SET_SIZE) && change->size > INT64_MAX)
        return fail(-EFBIG, "a file cannot hold 2^63 bytes or more");
    return 0;
}

static void give_stat(struct job *job)
{
    stat_of(&job->request.attributes, job->out);
    job_succeed(job);
}

static void stat_file(struct job *job)
{
    job_ask(job, REQUEST_GETATTR, &job->file->node, give_stat);
}

int ferry_file_stat(struct ferry_file *file, struct ferry_stat *stat, struct ferry_op *op)
{
    struct job *job;
    const int status = job_begin(file->nfs, file, op, &job);

    if (UNLIKELY(status < 0))
        return status;
    job->out = stat;
    return job_run(job, stat_file);
}

/* Runs a job whose walk ends in `arrived`, with flags as the public calls take them. */
static int run_with_flags(struct job *job, int flags, job_step *arrived)
{
    if (flags & ~O_NOFOLLOW)
        return job_refuse(job, fail(-EINVAL, "the only flag that this call takes is O_NOFOLLOW"));
    return job_run_walk(job, flags ? 0 : WALK_FOLLOW, arrived);
}

int ferry_nfs_stat(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path, int flags,
                   struct ferry_stat *stat, struct ferry_op *op)
{
    struct job *job;
    const int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    job->out = stat;
    return run_with_flags(job, flags, give_stat);
}

static void change_file(struct job *job)
{
    job_ask(job, REQUEST_SETATTR, &job->file->node, job_succeed);
}

int ferry_file_change(struct ferry_file *file, const struct ferry_change *change,
                      struct ferry_op *op)
{
    struct job *job;
    int status = change->set & FERRY_SET_SIZE ? file_check_access(file, true) : 0;

    if (status == 0)
        status = job_begin(file->nfs, file, op, &job);
    if (status < 0)
        return status;
    status = changes_of(change, &job->changes);
    return status < 0 ? job_refuse(job, status) : job_run(job, change_file);
}

int ferry_file_truncate(struct ferry_file *file, uint64_t size, struct ferry_op *op)
{
    return ferry_file_change(file, &(struct ferry_change){.set = FERRY_SET_SIZE, .size = size}, op);
}

static void change_path(struct job *job)
{
    job_ask(job, REQUEST_SETATTR, &job->walk.at, job_succeed);
}

int ferry_nfs_change(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path, int flags,
                     const struct ferry_change *change, struct ferry_op *op)
{
    struct job *job;
    int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    status = changes_of(change, &job->changes);
    return status < 0 ? job_refuse(job, status) : run_with_flags(job, flags, change_path);
}

static void measure_space(struct job *job)
{
    job_ask(job, REQUEST_SPACE, &job->walk.at, job_succeed);
}

int ferry_nfs_space(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                    struct ferry_space *space, struct ferry_op *op)
{
    struct job *job;
    const int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    job->request.space = space;
    return job_run_walk(job, WALK_FOLLOW, measure_space);
}

/* Removing, renaming and linking. */
#include "nfs/client/job.h"

static int fail_without_name(void)
{
    return fail(-EBUSY, "the top of an export, '.' and '..' cannot be removed or renamed");
}

static void remove_name(struct job *job)
{
    job->request.name = job->walk.name;
    if (!job->walk.name[0])
        job_end(job, fail_without_name());
    else if (job->walk.wants_folder && job->first.kind == REQUEST_REMOVE)
        job_end(job, fail(-EISDIR, "a trailing slash means a folder, which this cannot remove"));
    else
        job_ask(job, job->first.kind, &job->walk.at, job_succeed);
}

static int run_removal(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                       enum request_kind kind, struct ferry_op *op)
{
    struct job *job;
    const int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    job->first.kind = kind;
    return job_run_walk(job, WALK_TO_PARENT, remove_name);
}

int ferry_nfs_remove(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                     struct ferry_op *op)
{
    return run_removal(nfs, folder, path, REQUEST_REMOVE, op);
}

int ferry_nfs_rmdir(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                    struct ferry_op *op)
{
    return run_removal(nfs, folder, path, REQUEST_RMDIR, op);
}

/* Makes the name at which the walk stopped a link of either kind. */
static void make_link(struct job *job, enum request_kind kind, const struct node *node)
{
    if (!job->walk.name[0])
        job_end(job, fail_plainly(-EEXIST));
    else if (job->walk.wants_folder)
        job_end(job, fail(-ENOTDIR, "a link's name cannot end in a slash"));
    else
        job_ask(job, kind, node, job_succeed);
}

static void rename_folder(struct job *job)
{
    if (S_ISDIR(job->request.attributes.mode))
        job_ask(job, REQUEST_RENAME, &job->first.node, job_succeed);
    else
        job_end(job, fail_plainly(-ENOTDIR));
}

static void on_second_path(struct job *job)
{
    struct request *const request = &job->request;

    request->name = job->first.name;
    request->other = &job->walk.at;
    request->other_name = job->walk.name;
    if (job->first.kind == REQUEST_LINK)
        make_link(job, REQUEST_LINK, &job->first.node);
    else if (!job->first.name[0] || !job->walk.name[0])
        job_end(job, fail_without_name());
    else if (job->first.wants_folder || job->walk.wants_folder)
        job_ask(job, REQUEST_LOOKUP, &job->first.node, rename_folder);
    else
        job_ask(job, REQUEST_RENAME, &job->first.node, job_succeed);
}

static void on_first_path(struct job *job)
{
    job->first.node = job->walk.at;
    job->first.wants_folder = job->walk.wants_folder;
    memcpy(job->first.name, job->walk.name, strlen(job->walk.name) + 1);
    walk_start_second(job, WALK_TO_PARENT, on_second_path);
}

static int run_on_two(enum request_kind kind, struct ferry_nfs *nfs, struct ferry_file *folder,
                      const char *path, struct ferry_file *new_folder, const char *new_path,
                      struct ferry_op *op)
{
    struct job *job;
    int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    status = job_add_path(job, new_folder, new_path);
    if (status < 0)
        return job_refuse(job, status);
    job->first.kind = kind;
    return job_run_walk(job, kind == REQUEST_RENAME ? WALK_TO_PARENT : 0, on_first_path);
}

int ferry_nfs_rename(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                     struct ferry_file *new_folder, const char *new_path, struct ferry_op *op)
{
    return run_on_two(REQUEST_RENAME, nfs, folder, path, new_folder, new_path, op);
}

int ferry_nfs_link(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                   struct ferry_file *new_folder, const char *new_path, struct ferry_op *op)
{
    return run_on_two(REQUEST_LINK, nfs, folder, path, new_folder, new_path, op);
}

static void make_symlink(struct job *job)
{
    job->request.name = job->walk.name;
    job->request.other_name = job->other_path;
    job->changes = (struct nfs_changes){.which = NFS_SET_MODE, .mode = ACCESSPERMS};
    make_link(job, REQUEST_SYMLINK, &job->walk.at);
}

int ferry_nfs_symlink(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                      const char *target, struct ferry_op *op)
{
    const size_t length = strnlen(target, FERRY_PATH_MAX);
    struct job *job;

    if (length == 0 || length == FERRY_PATH_MAX)
        return fail(length ? -ENAMETOOLONG : -EINVAL, "a link's target has from 1 to %d bytes",
                    FERRY_PATH_MAX - 1);
    const int status = job_begin_at(nfs, folder, path, op, &job);
    if (status < 0)
        return status;
    memcpy(job->other_path, target, length + 1);
    return job_run_walk(job, WALK_TO_PARENT, make_symlink);
}

static void give_target(struct job *job)
{
    const struct xdr_bytes target = job->request.target;

    if (target.length >= job->out_size) {
        job_end(job, fail(-ERANGE, "its target needs a buffer of %u bytes", target.length + 1));
        return;
    }
    *(char *)mempcpy(job->out, target.data, target.length) = '\0';
    job_end(job, (int)target.length);
}

static void read_link(struct job *job)
{
    if (S_ISLNK(job->request.attributes.mode))
        job_ask(job, REQUEST_READLINK, &job->walk.at, give_target);
    else
        job_end(job, fail(-EINVAL, "it is not a symbolic link"));
}

int ferry_nfs_readlink(struct ferry_nfs *nfs, struct ferry_file *folder, const char *path,
                       char *target, size_t size, struct ferry_op *op)
{
    struct job *job;
    const int status = job_begin_at(nfs, folder, path, op, &job);

    if (status < 0)
        return status;
    job->out = target;
    job->out_size = size;
    return job_run_walk(job, 0, read_link);
}

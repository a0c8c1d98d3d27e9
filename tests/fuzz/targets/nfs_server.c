/* Every NFS and MOUNT procedure of a live, writable server. */
#include "support/raw_nfs.h"

#undef assert_ok
#include "fuzz/damage.h"
#include "fuzz/scratch_export.h"
#include "nfs/mount3.h"
#include "rpc/client.h"

#define MAX_HANDLES 8
#define MAX_CALLS 24
#define MAX_DATA (8 * KIB)

/* Handle, name, changes, word, long word, and the rest of a WRITE or a CREATE. */
static const char *const layouts[NFS3_PROCEDURE_COUNT + 1] = {
    [NFS3_GETATTR] = "h",    [NFS3_SETATTR] = "hcwww", [NFS3_LOOKUP] = "hn",
    [NFS3_ACCESS] = "hw",    [NFS3_READLINK] = "h",    [NFS3_READ] = "hlw",
    [NFS3_WRITE] = "hlW",    [NFS3_CREATE] = "hnC",    [NFS3_MKDIR] = "hnc",
    [NFS3_SYMLINK] = "hncn", [NFS3_MKNOD] = "hnwcl",   [NFS3_REMOVE] = "hn",
    [NFS3_RMDIR] = "hn",     [NFS3_RENAME] = "hnhn",   [NFS3_LINK] = "hhn",
    [NFS3_READDIR] = "hllw", [NFS3_FSSTAT] = "h",      [NFS3_READDIRPLUS] = "hllww",
    [NFS3_FSINFO] = "h",     [NFS3_PATHCONF] = "h",    [NFS3_COMMIT] = "hlw",
};

static struct nfs_handle handles[MAX_HANDLES];
static size_t handle_count;
static bool is_answered;

static void put_changes(struct xdr_writer *out)
{
    const uint32_t set = pick(256);

    for (unsigned i = 0; i < 4; i++) { /* the mode, the owner, the group and the size */
        xdr_put_bool(out, set >> i & 1);
        for (unsigned words = (set >> i & 1) << (i == 3); words > 0; words--)
            xdr_put_u32(out, pick_word());
    }
    for (unsigned i = 0; i < 2; i++) {
        const uint32_t how = (set >> (4 + 2 * i) & 3) % 3;

        xdr_put_u32(out, how);
        for (unsigned words = how & 2; words > 0; words--)
            xdr_put_u32(out, pick_word());
    }
}

static void put_field(struct xdr_writer *out, char field)
{
    static const uint8_t data[MAX_DATA] = {1};
    uint32_t number;

    switch (field) {
    case 'h':
        nfs3_put_handle(out, &handles[pick((uint32_t)handle_count)]);
        break;
    case 'n':
        xdr_put_string(out, pick_name());
        break;
    case 'c':
        put_changes(out);
        break;
    case 'l':
        xdr_put_u32(out, pick(8) == 7 ? pick_word() : 0);
        xdr_put_u32(out, pick_word());
        break;
    case 'W':
        number = (uint32_t)pick_size(sizeof data);
        xdr_put_u32(out, number);
        xdr_put_u32(out, pick(3));
        xdr_put_bytes(out, data, number);
        break;
    case 'C':
        number = pick(3);
        xdr_put_u32(out, number);
        put_field(out, number == NFS3_EXCLUSIVE ? 'l' : 'c');
        break;
    default:
        xdr_put_u32(out, pick_word());
    }
}

static void keep_handle(struct rpc_call *call, int status, struct xdr_reader *results)
{
    const bool makes = call->procedure >= NFS3_CREATE && call->procedure <= NFS3_MKNOD;

    is_answered = true;
    if (status < 0 || call->program != NFS_PROGRAM || xdr_get_u32(results) != NFS3_OK ||
        handle_count == MAX_HANDLES)
        return;
    if (call->procedure == NFS3_LOOKUP || (makes && xdr_get_bool(results)))
        nfs3_get_handle(results, &handles[handle_count++]);
    assert_true(call->procedure == NFS3_NULL || !results->failed);
}

static void make_call(void)
{
    static uint8_t arguments[2 * MAX_DATA];
    static uint8_t sink[64 * KIB];
    const struct iovec piece = {sink, sizeof sink};
    const bool is_mount = pick(16) == 15;
    struct xdr_writer out = xdr_writer_of(arguments, sizeof arguments);
    struct rpc_call call = {
        .program = is_mount ? MOUNT_PROGRAM : NFS_PROGRAM,
        .version = NFS3_VERSION,
        .procedure = pick(is_mount ? 7 : COUNT_OF(layouts)),
        .arguments = arguments,
        .max_results = pick(4) == 3 ? sizeof sink : KIB,
        .done = keep_handle,
    };

    for (const char *field = is_mount ? "n" : layouts[call.procedure]; field && *field; field++)
        put_field(&out, *field);
    call.arguments_length = round_down(damage(arguments, xdr_written(&out), sizeof arguments), 4);
    if (pick(2) == 0)
        call.bulk_in = scatter_of(&piece, 1);
    is_answered = false;
    assert_ok(rpc_submit(raw.client, &call));
    TURN_UNTIL(is_answered, ferry_poll(raw.context, 100));
}

void target_set_up(void)
{
    scratch_open();
}

void target_run(void)
{
    scratch_reset();
    handles[0] = raw.root;
    handles[1] = raw_find("file");
    handle_count = 2;
    for (unsigned i = 0; i < MAX_CALLS && has_input(); i++)
        make_call();
}

/* The calls of the test program in rpc_rig.h. */
#include "support/rpc_rig.h"

enum {
    GAP = 13,
    PERIOD = 251, /* a prime, so that no shift by a pad or a page goes unseen */
};

void fill_pattern(uint8_t *data, size_t length)
{
    for (size_t i = 0; i < min_size(length, PERIOD); i++)
        data[i] = (uint8_t)((i + length) % PERIOD);
    for (size_t done = PERIOD; done < length; done *= 2)
        memcpy(data + done, data, min_size(done, length - done));
}

bool has_pattern(const uint8_t *data, size_t length)
{
    for (size_t i = 0; i < min_size(length, PERIOD); i++)
        if (data[i] != (i + length) % PERIOD)
            return false;
    return length <= PERIOD || memcmp(data, data + PERIOD, length - PERIOD) == 0;
}

void assert_has_text(const char *line, const char *text)
{
    if (!strstr(line, text))
        assert_string_equal(line, text);
}

static void *allocate(size_t size)
{
    void *const memory = calloc(1, size + 1);

    if (!memory)
        abort();
    return memory;
}

static struct guarded guarded_new(size_t length, size_t piece_size)
{
    const size_t step = piece_size ? piece_size : length + 1;
    const size_t count = length / step + 1;
    struct guarded buffer = {.size = length + (count + 1) * GAP};

    buffer.memory = memset(allocate(buffer.size), GUARD, buffer.size);
    buffer.pieces = allocate(count * sizeof *buffer.pieces);
    for (size_t i = 0; i < count; i++)
        buffer.pieces[i] = (struct iovec){buffer.memory + GAP + i * (step + GAP),
                                          min_size(step, length - i * step)};
    buffer.list = scatter_of(buffer.pieces, count);
    return buffer;
}

/* Whether it holds `length` bytes of pattern, and nothing else. Wipes them. */
static bool take_pattern(const struct guarded *buffer, size_t length)
{
    uint8_t *const flat = allocate(length);
    struct scatter list = buffer->list;

    scatter_read(&list, flat, length);
    const bool is_right = has_pattern(flat, length);
    list = buffer->list;
    scatter_write(&list, memset(flat, GUARD, length), length);
    free(flat);
    return is_right && holds_only(buffer->memory, buffer->size, GUARD);
}

static bool check_results(struct trial *trial, struct xdr_reader *results)
{
    const bool arguments_were_right = xdr_get_bool(results);

    trial->run = xdr_get_u32(results);
    const struct xdr_bytes plain = xdr_get_bytes(results, UINT32_MAX);
    const uint32_t bulk = rpc_take_bulk(&trial->call, results);
    return arguments_were_right && !results->failed && xdr_left(results) == 0 &&
           plain.length == trial->shape.plain_in && has_pattern(plain.data, plain.length) &&
           bulk == trial->shape.bulk_in && take_pattern(&trial->in, bulk);
}

static void on_done(struct rpc_call *call, int status, struct xdr_reader *results)
{
    struct trial *const trial = CONTAINER_OF(call, struct trial, call);

    assert_false(trial->is_done);
    trial->is_done = true;
    error_save(&trial->outcome, status == 0 && !check_results(trial, results) ? -EBADMSG : status);
}

size_t put_test_arguments(struct xdr_writer *out, struct shape shape, bool with_bulk)
{
    xdr_put_u32(out, (uint32_t)shape.plain_in);
    xdr_put_u32(out, (uint32_t)shape.bulk_in);
    xdr_put_u32(out, (uint32_t)shape.plain_out);
    fill_pattern(xdr_reserve(out, shape.plain_out), shape.plain_out);
    xdr_put_u32(out, (uint32_t)shape.bulk_out);
    const size_t position = xdr_written(out);
    if (with_bulk)
        fill_pattern(xdr_reserve(out, shape.bulk_out), shape.bulk_out);
    xdr_put_u32(out, TRAILER);
    return position;
}

struct trial *trial_new(struct shape shape)
{
    struct trial *const trial = allocate(sizeof *trial);
    const size_t size = 5 * XDR_UNIT + xdr_padded(shape.plain_out);
    struct xdr_writer out = xdr_writer_of(allocate(size), size);
    uint8_t *const flat = allocate(shape.bulk_out);

    trial->shape = shape;
    trial->out = guarded_new(shape.bulk_out, shape.piece_size);
    trial->in = guarded_new(shape.bulk_in + shape.spare_room, shape.piece_size);
    struct scatter list = trial->out.list;
    fill_pattern(flat, shape.bulk_out);
    scatter_write(&list, flat, shape.bulk_out);
    free(flat);
    trial->call = (struct rpc_call){
        .program = TEST_PROGRAM,
        .version = TEST_VERSION,
        .procedure = shape.procedure,
        .arguments = out.start,
        .arguments_length = size,
        .bulk_out = trial->out.list,
        .bulk_out_at = put_test_arguments(&out, shape, false),
        .bulk_in = trial->in.list,
        .max_results = 4 * XDR_UNIT + xdr_padded(shape.plain_in),
        .done = on_done,
    };
    return trial;
}

struct trial *trial_start(struct rig *rig, struct shape shape)
{
    struct trial *const trial = trial_new(shape);

    assert_ok(rpc_submit(rig->client, &trial->call));
    assert_false(trial->is_done);
    return trial;
}

void trial_free(struct trial *trial)
{
    free((void *)trial->call.arguments);
    free(trial->out.memory);
    free(trial->out.pieces);
    free(trial->in.memory);
    free(trial->in.pieces);
    free(trial);
}

void trial_expect(struct rig *rig, struct trial *trial, int status, const char *text)
{
    const struct shape *const shape = &trial->shape;

    RIG_AWAIT(rig, trial->is_done);
    if (trial->outcome.code != status)
        print_error("out %zu+%zu, in %zu+%zu, pieces of %zu: %s\n", shape->plain_out,
                    shape->bulk_out, shape->plain_in, shape->bulk_in, shape->piece_size,
                    trial->outcome.text);
    assert_int_equal(trial->outcome.code, status);
    assert_has_text(trial->outcome.text, text);
    trial_free(trial);
}

void rig_call(struct rig *rig, struct shape shape)
{
    trial_expect(rig, trial_start(rig, shape), 0, "");
}

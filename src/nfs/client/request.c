#include "nfs/client/client.h"

#define FIRST_PAUSE (10 * MILLISECOND)
#define MOST_DOUBLINGS 7

void request_start(struct request *request, enum request_kind kind, const struct node *node,
                   request_done *done)
{
    request->kind = kind;
    request->node = node;
    request->done = done;
    if (UNLIKELY(request->abort))
        done(request, error_restore(request->abort));
    else
        request->nfs->version->start(request);
}

void request_abort(struct request *request, const struct error *why)
{
    const int error = error_restore(why);

    request->abort = why;
    if (request->decode) {
        rpc_abort(&request->call, error);
        return;
    }
    if (request->pauses > 0)
        timer_stop(&request->pause);
    request->done(request, error);
}

static void on_answer(struct rpc_call *call, int status, struct xdr_reader *results)
{
    struct request *const request = CONTAINER_OF(call, struct request, call);
    request_decoder *const decode = request->decode;

    request->link->load--;
    request->decode = NULL;
    decode(request, status, results);
}

void request_call(struct request *request, struct link *link, const struct xdr_writer *arguments,
                  request_decoder *decode)
{
    int status;

    request->call.arguments_length = xdr_written(arguments);
    request->call.done = on_answer;
    if (UNLIKELY(request->abort))
        status = error_restore(request->abort);
    else if (UNLIKELY(arguments->failed))
        status = fail_plainly(-ENAMETOOLONG);
    else
        status = rpc_submit(link->client, &request->call);
    if (UNLIKELY(status < 0)) {
        decode(request, status, NULL);
        return;
    }
    link->load++;
    request->link = link;
    request->decode = decode;
}

static void on_pause_over(struct timer *timer)
{
    struct request *const request = CONTAINER_OF(timer, struct request, pause);

    request->nfs->version->start(request);
}

void request_retry_later(struct request *request)
{
    if (request->abort) {
        request->done(request, error_restore(request->abort));
        return;
    }
    timer_init(&request->pause, on_pause_over);
    timer_start(&request->nfs->context->loop, &request->pause,
                FIRST_PAUSE << min_size(request->pauses++, MOST_DOUBLINGS));
}

int fail_plainly(int code)
{
    char text[128];

    if (code == -ESTALE)
        return fail(code, "it no longer exists on the server (stale file handle)");
    if (code == -EROFS)
        return fail(code, "the export is read-only (ferry serve needs --writable)");
    return fail(code, "%s", strerror_r(-code, text, sizeof text));
}

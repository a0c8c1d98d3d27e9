#include "preload/events.h"

#include <sys/eventfd.h>

#define SPARE_EVENTS 64

static struct pool pool = {.object_size = sizeof(struct event), .room = SPARE_EVENTS};

int event_queue_open(struct event_queue *queue)
{
    list_init(&queue->events);
    queue->fd = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
    return queue->fd < 0 ? fail_errno("cannot create an eventfd") : 0;
}

void event_source_init(struct event_source *source)
{
    list_init(&source->events);
    source->unacknowledged = 0;
}

static void enqueue(struct event *event, struct event_queue *queue)
{
    event->queue = queue;
    list_append(&queue->events, &event->in_queue);
    (void)eventfd_write(queue->fd, 1);
}

/* If a reader has taken the count already, it finds no event and reads again. */
static void withdraw(struct event *event)
{
    eventfd_t count;
    const struct iovec piece = {&count, sizeof count};

    list_remove(&event->in_queue);
    (void)!preadv2(event->queue->fd, &piece, 1, -1, RWF_NOWAIT);
}

struct event *event_raise(struct event_queue *queue, struct event_source *source)
{
    struct event *const event = pool_take(&pool);

    if (!event) {
        error_set("out of memory, so an event is lost");
        print_error();
        return NULL;
    }
    event->source = source;
    list_append(&source->events, &event->in_source);
    enqueue(event, queue);
    return event;
}

struct event *event_take(struct event_queue *queue)
{
    for (eventfd_t count; eventfd_read(queue->fd, &count) == 0;) {
        LOCKED;

        if (list_is_empty(&queue->events))
            continue;
        struct event *const event = LIST_TAKE(&queue->events, struct event, in_queue);
        list_remove(&event->in_source);
        event->source->unacknowledged++;
        return event;
    }
    return NULL;
}

void event_free(struct event *event)
{
    pool_give(&pool, event);
}

void events_acknowledge(struct event_source *source, unsigned count)
{
    source->unacknowledged -= (unsigned)min_size(count, source->unacknowledged);
    runtime_notify();
}

void events_move(struct event_source *source, struct event_queue *queue)
{
    LIST_EACH (link, &source->events) {
        struct event *const event = CONTAINER_OF(link, struct event, in_source);

        withdraw(event);
        enqueue(event, queue);
    }
}

void events_await_acknowledgement(const struct event_source *source)
{
    while (source->unacknowledged > 0)
        runtime_wait();
}

void event_source_close(struct event_source *source)
{
    while (!list_is_empty(&source->events)) {
        struct event *const event = LIST_TAKE(&source->events, struct event, in_source);

        withdraw(event);
        event_free(event);
    }
    events_await_acknowledgement(source);
}

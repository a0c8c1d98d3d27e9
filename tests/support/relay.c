#include "support/relay.h"

#include "base/error.h"
#include "base/socket.h"
#include "transport/context.h"

#include <stdlib.h>
#include <unistd.h>

/* A socket, and what has been read from it for the other. */
struct side {
    struct watch socket;
    struct link *link;
    size_t sent;
    size_t used;
    uint8_t bytes[128 * KIB];
};

struct link {
    struct list node;
    struct relay *relay;
    struct timer delivery; /* of stranded bytes */
    struct side client;
    struct side server;
};

struct relay {
    struct acceptor acceptor;
    union address server;
    struct list links;
    struct timer stall;
    size_t until_cut; /* 0 if none is due */
    size_t split_size;
    unsigned splits;
    unsigned strand_ms;
};

static struct side *opposite(const struct side *side)
{
    return side == &side->link->client ? &side->link->server : &side->link->client;
}

static void reset(struct side *side)
{
    const struct linger at_once = {.l_onoff = 1};

    (void)setsockopt(side->socket.fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    loop_close_watch(side->link->relay->acceptor.loop, &side->socket);
}

static void end_link(struct link *link)
{
    reset(&link->client);
    reset(&link->server);
    timer_stop(&link->delivery);
    list_remove(&link->node);
    free(link);
}

static void rewatch(struct side *side)
{
    const struct relay *const relay = side->link->relay;
    const uint32_t events = (side->used == 0 ? EPOLLIN : 0) | (opposite(side)->used ? EPOLLOUT : 0);
    const bool waits = timer_is_running(&relay->stall) || side->link->client.socket.fd < 0;

    if (side->socket.fd >= 0)
        loop_rewatch(relay->acceptor.loop, &side->socket, waits ? 0 : events);
}

static void rewatch_all(struct relay *relay)
{
    LIST_EACH (node, &relay->links) {
        rewatch(&CONTAINER_OF(node, struct link, node)->client);
        rewatch(&CONTAINER_OF(node, struct link, node)->server);
    }
}

/* These two say whether the link lives on. */
static bool pass_on(struct side *from)
{
    struct relay *const relay = from->link->relay;
    size_t length = min_size(from->used - from->sent, relay->until_cut ?: SIZE_MAX);

    if (relay->splits > 0) {
        relay->splits--;
        length = min_size(length, relay->split_size);
    }
    const ssize_t count =
        send(opposite(from)->socket.fd, from->bytes + from->sent, length, MSG_NOSIGNAL);
    if (count < 0)
        return errno == EAGAIN;
    from->sent += (size_t)count;
    if (from->sent == from->used)
        from->sent = from->used = 0;
    if (relay->until_cut == 0)
        return true;
    relay->until_cut -= (size_t)count;
    return relay->until_cut > 0;
}

static bool take_in(struct side *side)
{
    struct link *const link = side->link;
    struct relay *const relay = link->relay;
    const ssize_t count = recv(side->socket.fd, side->bytes, sizeof side->bytes, 0);

    if (count <= 0)
        return count < 0 && errno == EAGAIN;
    side->used = (size_t)count;
    if (side == &link->server || relay->strand_ms == 0)
        return pass_on(side);
    reset(side);
    timer_start(relay->acceptor.loop, &link->delivery, relay->strand_ms * MILLISECOND);
    relay->strand_ms = 0;
    return true;
}

static void on_ready(struct watch *watch, uint32_t events)
{
    struct side *const side = CONTAINER_OF(watch, struct side, socket);
    struct link *const link = side->link;

    if (link->client.socket.fd < 0 && !(events & (EPOLLERR | EPOLLHUP)))
        return;
    if ((events & (EPOLLERR | EPOLLHUP)) ||
        ((events & EPOLLOUT) && opposite(side)->used > 0 && !pass_on(opposite(side))) ||
        ((events & EPOLLIN) && side->used == 0 && !take_in(side))) {
        end_link(link);
        return;
    }
    rewatch(&link->client);
    rewatch(&link->server);
}

static void deliver_late(struct timer *timer)
{
    struct link *const link = CONTAINER_OF(timer, struct link, delivery);

    if (link->client.used > 0 && pass_on(&link->client))
        timer_start(link->relay->acceptor.loop, timer, 0); /* a reset could overtake them */
    else
        end_link(link);
}

static void watch_side(struct link *link, struct side *side, int fd)
{
    side->link = link;
    if (fd < 0 || loop_watch(link->relay->acceptor.loop, &side->socket, fd, 0, on_ready) < 0)
        abort();
}

static void on_accepted(struct acceptor *acceptor, int fd)
{
    static const union address any_source;
    struct relay *const relay = CONTAINER_OF(acceptor, struct relay, acceptor);
    struct link *const link = calloc(1, sizeof *link);

    if (!link)
        abort();
    link->relay = relay;
    timer_init(&link->delivery, deliver_late);
    list_append(&relay->links, &link->node);
    tcp_tune(fd);
    watch_side(link, &link->client, fd);
    watch_side(link, &link->server, tcp_dial(&relay->server, &any_source, false));
    rewatch_all(relay);
}

static void end_stall(struct timer *timer)
{
    rewatch_all(CONTAINER_OF(timer, struct relay, stall));
}

int relay_open(struct ferry_context *context, uint16_t port, const char *to_host, uint16_t to_port,
               struct relay **relay)
{
    union address own = address_loopback(port);
    struct address_list servers;
    const int status = address_resolve(to_host, to_port, &servers);
    const int fd = status < 0 ? status : tcp_listen(&own);

    if (fd < 0)
        return fd;
    *relay = calloc(1, sizeof **relay);
    if (!*relay)
        abort();
    (*relay)->server = servers.items[0];
    list_init(&(*relay)->links);
    timer_init(&(*relay)->stall, end_stall);
    return acceptor_open(&(*relay)->acceptor, &context->loop, fd, on_accepted);
}

void relay_cut(struct relay *relay, size_t bytes)
{
    relay->until_cut = bytes;
}

void relay_stall(struct relay *relay, unsigned milliseconds)
{
    timer_start(relay->acceptor.loop, &relay->stall, milliseconds * MILLISECOND);
    rewatch_all(relay);
}

void relay_split(struct relay *relay, size_t size, unsigned count)
{
    relay->split_size = size;
    relay->splits = count;
}

void relay_strand(struct relay *relay, unsigned milliseconds)
{
    relay->strand_ms = milliseconds;
}

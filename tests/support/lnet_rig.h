/*
 * Two LNet nodes on the contexts of support/peers.h, and a raw peer that says whatever it is told.
 * `here` has the test bed's address, and `there` the one after it.
 */
#pragma once

#include "support/peers.h"

#include "lnet/wire.h"
#include "transport/connection.h"

#define PORTAL 40
#define BITS 0x1234
#define LARGE ((size_t)100001) /* too much to go inline */
#define BOTH_WAYS (FERRY_LNET_PUT | FERRY_LNET_GET)

struct node {
    struct peer *peer;
    struct ferry_lnet *lnet;
    uint64_t nid;
    uint16_t port;
};

/* On near and on far. */
extern struct node here, there;

#define LNET_TEST(name) cmocka_unit_test_setup_teardown(name, lnet_set_up, lnet_tear_down)
int lnet_set_up(void **state);
int lnet_tear_down(void **state);
/* As peers_run(), but only with "auto", and on a strict device only if asked. */
int lnet_run_on_devices(const struct CMUnitTest *tests, size_t count, bool also_strict);

/* Closes it first if it is open. The variant's device and strategy are filled in. */
void node_open(struct node *node, struct ferry_lnet_options options);
#define REOPEN(node, ...) node_open(node, *FERRY_LNET_OPTIONS(__VA_ARGS__))
void node_close(struct node *node);
bool node_is_connected(const struct node *node, uint64_t nid);

#define TO(node, ...)                                                               \
    FERRY_LNET_REQUEST(.peer = (node)->nid, .port = (node)->port, .portal = PORTAL, \
                       .match_bits = BITS, __VA_ARGS__)

/* Starts a PUT or a GET of one piece. */
int node_start(struct node *node, enum ferry_lnet_access kind, void *bytes, size_t length,
               const struct ferry_lnet_request *request, struct call *call);
/* The same, and waits for its result. */
int64_t node_move(struct node *node, enum ferry_lnet_access kind, void *bytes, size_t length,
                  const struct ferry_lnet_request *request);
int64_t node_ping(struct node *node, const struct node *other);

#define EACH_KIND(kind) \
    for (enum ferry_lnet_access kind = FERRY_LNET_PUT; (kind) <= FERRY_LNET_GET; (kind)++)

/* A buffer that counts its events. */
struct mailbox {
    struct ferry_lnet_buffer *buffer;
    unsigned count;
    struct ferry_lnet_event last;
};

void mailbox_attach(struct mailbox *mailbox, const struct node *node, const struct iovec *pieces,
                    size_t count, struct ferry_lnet_match match);
#define ATTACH(mailbox, node, bytes, length, ...)                    \
    mailbox_attach(mailbox, node, &(struct iovec){bytes, length}, 1, \
                   *FERRY_LNET_MATCH(.portal = PORTAL, .match_bits = BITS, __VA_ARGS__))

/* Fails the test unless `result` is that error, and the line has those words. */
#define assert_fails(result, error, words) \
    lnet_check_failure(result, error, words, __FILE__, __LINE__)
void lnet_check_failure(int64_t result, int error, const char *words, const char *file, int line);
/* Whether the library has logged those words since the test began or log_forget(). */
bool log_has(const char *words);
void log_forget(void);

/* Lets all that is on its way arrive, by a round trip on the two contexts' other connection. */
void lnet_quiesce(void);

/* The raw peer runs on near's context under here's NID, and meets `there`. */

#define RAW_INBOX 64
#define RAW_INCARNATION 77

struct raw_bytes {
    size_t length;
    uint8_t data[LNET_MESSAGE_SIZE];
};

struct raw_peer {
    struct node address; /* for TO() */
    struct lnet_identity self, other;
    bool is_swapped;
    bool has_checksum;

    struct connection *connection;
    bool is_connected, is_closed;
    struct raw_bytes greeting;       /* its own */
    struct raw_bytes other_greeting; /* or refusal */
    struct raw_bytes inbox[RAW_INBOX];
    size_t received, taken;
    struct segment fragments[LNET_MAX_FRAGMENTS]; /* of the latest message taken */
    struct listener *listener;
    struct connect_request *request;
};

/* The test's end frees it. */
struct raw_peer *raw_new(void);
/* Fills in the preamble, but for the credits. */
struct raw_bytes raw_encode(const struct raw_peer *raw, struct lnet_message message);
struct raw_bytes raw_greeting(const struct raw_peer *raw, enum lnet_message_type type,
                              uint16_t depth, uint16_t fragments);

/* Returns 0 once connected, having learnt the node's incarnation, or else the reject's reason. */
int raw_dial(struct raw_peer *raw, struct raw_bytes greeting);
/* A new one that is connected at that depth. */
struct raw_peer *raw_connect(uint16_t depth);
/* The terms of the node's CONNACK. */
struct lnet_terms raw_terms(struct raw_peer *raw);

void raw_listen(struct raw_peer *raw);
/* Waits for the node's CONNREQ, which one of the next two then answers. */
struct lnet_message raw_await_request(struct raw_peer *raw);
void raw_accept(struct raw_peer *raw, struct raw_bytes greeting);
void raw_reject(struct raw_peer *raw, struct lnet_reject reject);

void raw_send_bytes(struct raw_peer *raw, struct raw_bytes bytes);
#define RAW_SEND(raw, ...) raw_send_bytes(raw, raw_encode(raw, (struct lnet_message){__VA_ARGS__}))
/* A header from it to the node, for PORTAL and BITS, that asks for no ACK. */
struct lnet_header raw_header(const struct raw_peer *raw, enum lnet_header_type type,
                              size_t length);
/* Waits for the next message, which must have that type. NOOPs are passed over unless asked for. */
struct lnet_message raw_expect(struct raw_peer *raw, enum lnet_message_type type);
/* Waits for the node to close the connection, and to log those words as the reason. */
void raw_expect_close(struct raw_peer *raw, const char *words);
/* Returns the write's status. */
int raw_write_to(struct raw_peer *raw, void *bytes, size_t length, struct descriptor sink);
/* The caller revokes it. */
struct grant *raw_grant(struct raw_peer *raw, const struct iovec *piece);

/* The headers of ONC RPC calls and replies (RFC 5531), with AUTH_NONE and AUTH_SYS. */
#pragma once

#include "rpc/xdr.h"

#define RPC_MAX_BULK MIB
/* A whole call or reply: the bulk, and all that goes with it. */
#define RPC_MAX_MESSAGE (RPC_MAX_BULK + 8 * KIB)
/* A message up to this size needs no bulk buffer, and over RDMA may travel inline. */
#define RPC_SMALL_MESSAGE (16 * KIB)
#define RPC_DEFAULT_CREDITS 128
#define RPC_MAX_CREDITS 4096

#define RPC_MAX_GROUPS 16
#define RPC_MAX_MACHINE_NAME 64
#define RPC_MAX_AUTH_BODY 400
#define RPC_MAX_IDENTITY ((9 + RPC_MAX_GROUPS) * XDR_UNIT + RPC_MAX_MACHINE_NAME)
/* The largest headers that are encoded here, and the largest that a server may send. */
#define RPC_MAX_CALL_HEADER (6 * XDR_UNIT + RPC_MAX_IDENTITY)
#define RPC_MAX_REPLY_HEADER (8 * XDR_UNIT)
#define RPC_MAX_PEER_REPLY_HEADER (6 * XDR_UNIT + RPC_MAX_AUTH_BODY)

struct rpc_credentials {
    bool is_unix; /* else there were none, and the rest is zero */
    uint32_t uid;
    uint32_t gid;
    uint32_t group_count;
    uint32_t groups[RPC_MAX_GROUPS];
    struct xdr_bytes machine; /* of a call that was decoded */
};

/* A credential and a verifier, encoded once for many calls. */
struct rpc_identity {
    size_t length;
    uint8_t bytes[RPC_MAX_IDENTITY];
};

struct rpc_call_header {
    uint32_t xid;
    uint32_t program;
    uint32_t version;
    uint32_t procedure;
};

/* The first six have their values on the wire. */
enum rpc_outcome {
    OUTCOME_SUCCESS,
    OUTCOME_NO_PROGRAM,
    OUTCOME_NO_VERSION,
    OUTCOME_NO_PROCEDURE,
    OUTCOME_GARBAGE_ARGUMENTS,
    OUTCOME_SYSTEM_ERROR,
    OUTCOME_NO_RPC_VERSION,
    OUTCOME_BAD_CREDENTIALS,
    OUTCOME_MALFORMED, /* not a call, or not a reply; never sent */
};

struct rpc_reply_header {
    uint32_t xid;
    enum rpc_outcome outcome;
    uint32_t lowest; /* the versions on offer, with OUTCOME_NO_VERSION */
    uint32_t highest;
};

/* A longer `machine` is cut short. */
void rpc_encode_identity(struct rpc_identity *identity, const struct rpc_credentials *credentials,
                         const char *machine);

/* The encoders return how many bytes they wrote. */
size_t rpc_encode_call(uint8_t to[static RPC_MAX_CALL_HEADER], const struct rpc_call_header *call,
                       const struct rpc_identity *identity);
size_t rpc_encode_reply(uint8_t to[static RPC_MAX_REPLY_HEADER],
                        const struct rpc_reply_header *reply);

/* The decoders leave `in` at the arguments or results. This one says how to answer a bad call. */
enum rpc_outcome rpc_decode_call(struct xdr_reader *in, struct rpc_call_header *call,
                                 struct rpc_credentials *credentials);
struct rpc_reply_header rpc_decode_reply(struct xdr_reader *in);

/*
 * Version 4 names owners and groups by strings: a decimal id, as most servers use with AUTH_SYS, or
 * NAME@DOMAIN. A name is looked up on this host, which may block.
 */
#pragma once

#include "rpc/xdr.h"

#define OWNER_SIZE 256
#define NOBODY 65534
#define KNOWN_OWNERS 32

enum owner_kind {
    OWNER_USER,
    OWNER_GROUP,
    OWNER_KINDS
};

/* Starts as all zero. */
struct owners {
    bool sends_names;        /* the server has refused a number */
    char domain[OWNER_SIZE]; /* the latest that the server used, with its '@' */
    struct known_owner {
        uint32_t id;
        char name[OWNER_SIZE];
    } known[OWNER_KINDS][KNOWN_OWNERS];
};

/* NOBODY for what this host does not know. */
uint32_t owners_id_of(struct owners *owners, enum owner_kind kind, struct xdr_bytes text);
void owners_text_of(const struct owners *owners, enum owner_kind kind, uint32_t id,
                    char text[static OWNER_SIZE]);
/* After the server has refused a number. Returns false if there are no names to try instead. */
bool owners_switch_to_names(struct owners *owners);

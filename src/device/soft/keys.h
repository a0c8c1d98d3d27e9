/*
 * The engine's domains and keys.
 *
 * A key's name is a 24-bit index and an 8-bit tag, and indexes are reused oldest first. Each time
 * a key is opened it also gets wire addresses that none has had before, so a stale descriptor never
 * matches again, and a peer learns nothing of this process's layout. Only the keys of verbs
 * programs differ: those have the addresses, and windows the tags, that the program chooses.
 */
#pragma once

#include "device/device.h"

/* The ways in which a peer can break the rules. */
enum fault {
    FAULT_NONE,
    FAULT_UNKNOWN_KEY,
    FAULT_FOREIGN_KEY,
    FAULT_BOUNDS,
    FAULT_RIGHTS,
    FAULT_CANNOT_INVALIDATE,
    FAULT_TOO_LONG,
    FAULT_TOO_MANY_READS,
    FAULT_OPCODE,
    FAULT_SEQUENCE,
    FAULT_FRAMING,
    FAULT_CHECKSUM,
    FAULT_NO_BUFFER,
    FAULT_OTHER,
};

static inline bool fault_is_about_keys(enum fault fault)
{
    return fault >= FAULT_UNKNOWN_KEY && fault <= FAULT_CANNOT_INVALIDATE;
}

/* Beyond `enum access`: the right that makes a key's name good as a local key. */
#define ACCESS_LOCAL_READ (1U << 8)

struct key_slot;

struct key_table {
    struct key_slot *slots;
    uint32_t size;
    uint32_t key_count; /* keys that may take a slot; the table always has room for them all */
    uint32_t oldest_free;
    uint32_t newest_free;
    uint64_t next_address;
    uint64_t last_user;
};

/* Who is using a key: a queue pair, in its domain. */
struct key_user {
    const struct domain *domain;
    struct key_table *table;
    uint64_t id;
};

void key_table_init(struct key_table *table);
void key_table_destroy(struct key_table *table);

/* With `checks_pages`, pinning faults the pages in as an adapter's would, and fails likewise. */
int soft_domain_new(struct key_table *table, const struct device_ops *ops, bool checks_pages,
                    struct domain **domain);
struct domain *soft_domain_hold(struct domain *domain);
void soft_close_domain(struct domain *domain);
/* It may use the domain with any carrier, whichever device made that. */
struct key_user soft_new_user(struct domain *domain);

/* Faults the pages in as pinning would, and fails likewise. From any thread. */
int soft_check_pages(struct iovec range, unsigned access);
int soft_pin(struct domain *domain, struct iovec range, unsigned access, struct key **key);
int soft_create_key(struct domain *domain, enum key_kind kind, uint32_t entries, struct key **key);
void soft_destroy_key(struct key *key);
size_t soft_map(struct key *key, struct scatter *list);
void soft_enable_now(struct key *key, unsigned access);
void soft_disable_now(struct key *key);

void soft_key_enable_for(struct key *key, const struct key_user *user, unsigned access);
void soft_key_bind(struct key *window, const struct key_user *user, struct iovec range,
                   unsigned access);
/* Whether a plain key lets `user` have every right in `access` over `range`. */
bool soft_key_covers(const struct key *plain, const struct key_user *user, struct iovec range,
                     unsigned access);

/* A region of verbs: a plain key whose name is its local key too, and which begins at `address`. */
int soft_register(struct domain *domain, struct iovec range, uint64_t address, unsigned access,
                  struct key **key);
/* A type 2 window of verbs, which keeps the index in `*name` for life. */
int soft_reserve_window(struct domain *domain, struct key **window, uint32_t *name);
/* Opens such a window, which is closed, under the tag of `name`. */
void soft_bind_as(struct key *window, const struct key_user *user, uint32_t name,
                  struct iovec range, uint64_t address, unsigned access);
bool soft_key_is_open(const struct key *key);

/* What is asked of a key by its name. A fault leaves its description in the thread's error line. */
enum fault soft_resolve(const struct key_user *user, uint32_t name, uint64_t address, size_t length,
                        unsigned access, struct scatter *memory);
enum fault soft_invalidate_name(const struct key_user *user, uint32_t name);

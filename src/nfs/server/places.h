/*
 * Where files were last seen: a bounded map from a file to its folder and name. What it says is a
 * hint, to be checked against the handle. It also remembers which files are gone, so that a stale
 * handle seldom costs a walk. Any thread may call.
 */
#pragma once

#include "nfs/server/handle.h"

#include <pthread.h>

#define PLACES_BUDGET (192 * MIB)
#define PLACES_GRAVES 1024

struct grave {
    struct handle handle;
    int64_t until;
};

/* A walk of the whole export. Whatever was not noted since one began is gone. */
struct census {
    uint64_t number;
    uint64_t losses; /* when it began */
    int64_t trusted_until;
};

struct places {
    pthread_mutex_t lock;
    struct file_id root;
    struct place *table;
    size_t budget;
    size_t bytes;
    uint64_t losses; /* how many places were dropped for lack of room */
    struct census latest;
    struct census finished;
    struct grave graves[PLACES_GRAVES];
};

void places_init(struct places *places, struct file_id root, size_t budget);
void places_destroy(struct places *places);

/* A place that `is_wanted` makes room for itself; another is kept only if there is room. */
void places_note(struct places *places, struct file_id file, struct file_id folder,
                 const char *name, bool is_wanted);
/* Gives the path from the root, which is ".", in PATH_MAX bytes. False if it is not known. */
bool places_path(struct places *places, struct file_id file, char *path);

/* The file has no name left. The caller has it open, so its number is not yet another's. */
void places_note_deleted(struct places *places, const struct handle *handle);
/* The file was not found, but might be moved back. */
void places_note_missing(struct places *places, const struct handle *handle, int64_t until);
bool places_is_gone(struct places *places, const struct handle *handle);

void places_begin_census(struct places *places);
void places_finish_census(struct places *places, int64_t trusted_until);

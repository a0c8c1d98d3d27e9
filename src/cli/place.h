/* Names of places, and reporting what went wrong at one. */
#pragma once

#include "volume.h"

#define PERMISSIONS 0777U

/* What follows the last slash. */
const char *last_name(const char *path);
/* "." or "..". */
bool is_dots(const char *name);
bool is_same_file(const struct place *a, const struct ferry_stat *a_stat, const struct place *b,
                  const struct ferry_stat *b_stat);

/* A place as one name in an open folder. */
struct split_place {
    struct file folder;
    struct place name;
    char folder_path[FERRY_PATH_MAX];
};
/* Opens the folder, which the caller closes. Both parts keep the label of `place`. */
int place_split(const struct place *place, struct split_place *split);

/* A hidden name that nothing else has. */
struct temporary_name {
    char text[sizeof ".ferry-0123456789abcdef"];
};
struct temporary_name temporary_name(void);

/* These set the cause of a failure, which lasts until the fiber next waits. They return `code`. */
int cause_set(int code, const char *text);
int cause_from_code(int code);

/*
 * Reports "cannot ACTION PLACE: CAUSE", and returns `code`. A failure that every other file would
 * meet too, such as a lost server or a full disk, stops the session; after that nothing is
 * reported.
 */
int cannot(const char *action, const struct place *place, int code);
/* The same with "cannot ACTION FROM to TO: CAUSE". */
int cannot_between(const char *action, const struct place *from, const struct place *to, int code);

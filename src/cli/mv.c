#include "command.h"
#include "operand.h"
#include "place.h"
#include "report.h"

#include <errno.h>
#include <stdlib.h>

#define NO_RENAME \
    "they are not in one file system of one server; use 'ferry cp -a', then 'ferry rm'"

static bool forces;

static const struct setting settings[] = {
    {"force", "f", NULL, "accepted, as mv never asks", .flag = &forces},
    {0},
};

/* A rename between two names of one file would do nothing, and one of its link would lose it. */
static bool is_onto_itself(const struct place *from, const struct ferry_stat *stat,
                           const struct place *to)
{
    struct ferry_stat old;
    struct ferry_stat behind;

    if (at(to)->stat(to, O_NOFOLLOW, &old) < 0)
        return false;
    return is_same_file(from, stat, to, &old) ||
           (S_ISLNK(stat->mode) && at(from)->stat(from, 0, &behind) == 0 &&
            is_same_file(from, &behind, to, &old));
}

static int move(const struct operand *source, const struct place *to, bool needs_folder)
{
    const struct place *const from = &source->place;
    struct ferry_stat stat;
    int result = at(from)->stat(from, O_NOFOLLOW, &stat);

    if (result < 0)
        return result;
    if ((needs_folder || source->means_folder) && !S_ISDIR(stat.mode))
        return cause_from_code(-ENOTDIR);
    if (operand_is_nameless(source))
        return cause_set(-EBUSY, "'/', '.' and '..' cannot be moved");
    if (from->volume != to->volume)
        return cause_set(-EXDEV, NO_RENAME);
    if (is_onto_itself(from, &stat, to))
        return cause_set(-EINVAL, "they are the same file");
    result = at(from)->rename(from, to);
    if (result == -EINVAL && S_ISDIR(stat.mode))
        return cause_set(result, "a folder cannot be moved into itself");
    return result == -EXDEV ? cause_set(result, NO_RENAME) : result;
}

static void move_all_into(struct operands *operands, struct file *folder)
{
    bool *const is_namesake = operands_find_namesakes(operands, operands->count - 1);

    for (int i = 0; i < operands->count - 1; i++) {
        struct operand *const source = &operands->items[i];
        const struct place to = place_in(folder, last_name(source->place.path));

        if (!operand_reach(source))
            continue;
        const int result = is_namesake[i]
                               ? cause_set(-EEXIST, "an earlier source has the same name")
                               : move(source, &to, false);
        if (result < 0)
            cannot_between("move", &source->place, &to, result);
    }
    free(is_namesake);
}

static void move_operands(struct operands *operands)
{
    struct operand *const first = &operands->items[0];
    struct operand *const destination = &operands->items[operands->count - 1];
    const struct place *const to = &destination->place;
    struct file folder;

    if (!operand_reach(destination))
        return;
    int result = at(to)->open(to, O_DIRECTORY, 0, &folder);
    if (result == 0) {
        move_all_into(operands, &folder);
        on(&folder)->close(&folder);
    } else if (operands->count > 2 || (result != -ENOENT && result != -ENOTDIR)) {
        cannot(operands->count > 2 ? "move several files into" : "move to", to, result);
    } else if (operand_reach(first) && (result = move(first, to, destination->means_folder)) < 0) {
        cannot_between("move", &first->place, to, result);
    }
}

static int run(int count, char **operands)
{
    return operands_run(count, operands, ONLY_URLS, move_operands);
}

const struct command mv_command = {
    .name = "mv",
    .operands = "URL... DEST_URL",
    .summary = "Rename files, or move them within a server",
    .settings = settings,
    .least_operands = 2,
    .most_operands = ANY_NUMBER,
    .run = run,
};

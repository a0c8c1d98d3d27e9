#include "command.h"
#include "copy.h"
#include "local.h"
#include "operand.h"
#include "place.h"

static void print_file(const struct operand *operand)
{
    const struct place output = {&local_volume, .path = "-", .label = "standard output",
                                 .follows = true, .is_standard_stream = true};
    struct place source = operand->place;
    struct ferry_stat stat;
    const int result = operand_stat(operand, 0, &stat);

    source.follows = true;
    if (result < 0)
        cannot("read", &source, result);
    else
        copy(&source, &stat, &(struct target){.place = output});
}

static int run(int count, char **operands)
{
    return operands_run_each(count, operands, print_file);
}

const struct command cat_command = {
    .name = "cat",
    .operands = "URL...",
    .summary = "Write files to standard output",
    .least_operands = 1,
    .most_operands = ANY_NUMBER,
    .run = run,
};

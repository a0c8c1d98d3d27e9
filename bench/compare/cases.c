#include "cases.h"

const char *const device_names[DEVICES] = {[IWARP] = "iwarp", [SHM] = "shm"};

/* Name; work, size, depth and pieces; unit; Ferry's program; targets on iwarp and shm. */
const struct bench_case cases[] = {
    {"file-read-4k-d1", {WORK_RANDOM_READ, 4 * KIB, 1, 1}, OPERATIONS, "ferry_file", {2.8, 15}},
    {"file-read-4k-d32", {WORK_RANDOM_READ, 4 * KIB, 32, 1}, OPERATIONS, "ferry_file", {12, 18}},
    {"file-read-1m-d8", {WORK_READ, MIB, 8, 1}, BYTES, "ferry_file", {2.3, 3.3}},
    {"file-write-1m-d8", {WORK_WRITE, MIB, 8, 1}, BYTES, "ferry_file", {1.6, 3}},
    {"file-stat-d32", {WORK_STAT, 1, 32, 1}, OPERATIONS, "ferry_file", {20, 30}},
    {"cp-1g", {WORK_COPY, READ_FILE_SIZE, 1, 1}, BYTES, "copy", {2, 2}},
    {0},
};

#define ON_TCP (1 << IWARP)
#define ON_SHM (1 << SHM)

const struct peer peers[] = {
    {"libnfs", FILE_WORK, ON_TCP | ON_SHM, {"sleep", "spin"}, ""},
    {"copy", WORK_COPY, ON_TCP | ON_SHM, {"nfs-cp"}, ""},
    {0},
};

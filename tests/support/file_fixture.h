/*
 * What the tests of the file API share: a server in a process of its own, and for each test a
 * client whose URL names an empty folder there.
 *
 * FERRY_TEST_URL aims run_file_tests() at a writable folder of another server instead.
 * FERRY_TEST_DEVICE and FERRY_TEST_REGISTRATION narrow how either kind of server is reached.
 */
#pragma once

#include "base/macros.h"

#include <errno.h>
#include <ferry/nfs.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>

/* It needs the headers above. */
#include <cmocka.h>

#define URL_SIZE 512

/* The device of the tests that are running. */
extern const char *test_device;
/* These last for one test. */
extern struct ferry_context *test_context;
extern struct ferry_nfs *test_nfs;
extern char test_url[URL_SIZE];

#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, begin_file_test, end_file_test)
int begin_file_test(void **state);
int end_file_test(void **state);

/* Each returns an exit status. The first is for tests that need a server of their own. */
int run_on_each_device(const struct CMUnitTest *tests, size_t count);
int run_file_tests(const struct CMUnitTest *tests, size_t count);

enum server_flag {
    SERVER_READ_ONLY = 1 << 0,
    SERVER_UNPRIVILEGED = 1 << 1, /* permissions bind it even if it is root's */
};

/* Kills the server, if it is running, and starts it again on the same ports. */
void restart_server(unsigned flags);
void kill_server(void);
void freeze_server(void);
void thaw_server(void);

struct ferry_options test_options(void);
struct ferry_nfs *connect_to(const char *url, const struct ferry_options *options);

/* Fails the test, with Ferry's own line, unless a call's result is as expected. */
#define expect(result, expected) check_result(result, expected, "", #result, __FILE__, __LINE__)
#define must(result) check_result(result, 0, "", #result, __FILE__, __LINE__)
#define expect_line(result, expected, words) \
    check_result(result, expected, words, #result, __FILE__, __LINE__)
void check_result(int64_t result, int64_t expected, const char *words, const char *call,
                  const char *file, int line);

struct ferry_op *new_op(void);
struct ferry_file *open_file(const char *path, int flags);
void close_file(struct ferry_file *file);
void put_file(const char *path, const char *text);
void expect_file(const char *path, const char *text);
struct ferry_stat stat_path(const char *path, int flags);

/* Seeded, so that a failure can be replayed. */
uint64_t next_random(uint64_t *seed);
uint8_t *new_random_bytes(size_t length, uint64_t seed);
bool is_all(const uint8_t *bytes, size_t length, uint8_t value);

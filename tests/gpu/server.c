#include "gpu/fixture.h"

#include <ferry/server.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

struct ferry_server *serve_scratch_folder(void)
{
    const char *const scratch = getenv("FERRY_RUNTIME_DIR") ?: "";
    struct ferry_server *server;
    char folder[PATH_MAX];

    snprintf(folder, sizeof folder, "%s/export", scratch);
    assert_int_equal(mkdir(folder, S_IRWXU), 0);
    setenv("XDG_STATE_HOME", scratch, true);
    assert_ok(ferry_server_open(
        folder,
        FERRY_SERVER_OPTIONS(.writable = true, .port = FERRY_ANY_PORT, .tcp_port = FERRY_ANY_PORT,
                             .threads = 1,
                             .listen = FERRY_LISTEN_OPTIONS(.address = testbed_address(),
                                                            .allow = testbed_address())),
        &server));
    return server;
}

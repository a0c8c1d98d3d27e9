#include "probe.h"

#include "command.h"
#include "describe.h"
#include "fiber.h"
#include "operand.h"
#include "remote.h"
#include "report.h"
#include "session.h"
#include "text.h"

#include <stdlib.h>
#include <string.h>

#define USUAL_TIMEOUT 5

static const char *const devices[] = {"shm", "verbs", "iwarp", "tcp"};
static const char *const versions[] = {"4.1", "3"};

struct probe {
    const char *url;
    const char *device;
    const char *version;
    char *failure; /* NULL if it works */
    char *registration;
    double round_trip;
};

static bool succeeds(struct probe *probe, int submitted)
{
    if (fiber_await(submitted) >= 0)
        return true;
    probe->failure = or_exit(strdup(fiber_error()));
    return false;
}

static void try_path(struct probe *probe, struct ferry_nfs *nfs)
{
    struct ferry_file *file;
    struct ferry_stat stat;

    if (!succeeds(probe, ferry_nfs_open(nfs, NULL, "", O_RDONLY, 0, &file, fiber_op())))
        return;
    const double start = now();
    succeeds(probe, ferry_file_stat(file, &stat, fiber_op()));
    probe->round_trip = now() - start;
    fiber_await(ferry_file_close(file, fiber_op()));
}

static void try_server(void *argument)
{
    struct probe *const probe = argument;
    struct ferry_options options = remote_options();
    struct ferry_nfs *nfs;

    options.device = probe->device;
    options.nfs_version = probe->version;
    if (!succeeds(probe,
                  ferry_nfs_connect(session_context(), probe->url, &options, &nfs, fiber_op())))
        return;
    probe->registration = or_exit(strdup(ferry_nfs_registration(nfs)));
    try_path(probe, nfs);
    fiber_await(ferry_nfs_disconnect(nfs, fiber_op()));
}

static void print_probe(const struct probe *probe)
{
    printf("%-6s NFSv%-4s", probe->device, probe->version);
    if (probe->failure) {
        fputs("fails: ", stdout);
        print_escaped(stdout, probe->failure);
        putchar('\n');
    } else {
        printf("works: registration %s, round trip %s\n", probe->registration,
               duration_in_words(probe->round_trip).text);
    }
}

static void add_probe(json_object *array, const struct probe *probe)
{
    json_object *const object = append_object(array);

    add_text(object, "device", probe->device);
    add_text(object, "nfs_version", probe->version);
    add_flag(object, "works", !probe->failure);
    if (probe->failure) {
        add_text(object, "reason", probe->failure);
    } else {
        add_text(object, "registration", probe->registration);
        add_number(object, "round_trip_seconds", probe->round_trip);
    }
}

static void print_probes(const char *url, const struct probe *probes, size_t count)
{
    json_object *const object = new_object();
    bool any_works = false;

    add_text(object, "url", url);
    json_object *const array = add_array(object, "attempts");
    for (size_t i = 0; i < count; i++) {
        any_works |= !probes[i].failure;
        if (global.json)
            add_probe(array, &probes[i]);
        else
            print_probe(&probes[i]);
    }
    if (global.json)
        print_json(object, "\n");
    else
        json_object_put(object);
    if (!any_works)
        report_failure("no device and version reaches '%s'", url);
}

static bool is_wanted(const char *name, const char *option)
{
    return !option || strcmp(option, "auto") == 0 || strcmp(option, name) == 0;
}

/* All at once, so that a silent server costs one timeout. */
static void try_all(struct operands *operands)
{
    const char *const url = operands->items[0].place.label;
    struct probe probes[LENGTH_OF(devices) * LENGTH_OF(versions)];
    struct group group = {0};
    size_t count = 0;

    for (size_t i = 0; i < LENGTH_OF(probes); i++) {
        struct probe *const probe = &probes[count];

        *probe = (struct probe){url, devices[i / LENGTH_OF(versions)],
                                .version = versions[i % LENGTH_OF(versions)]};
        if (!is_wanted(probe->device, global.device) ||
            !is_wanted(probe->version, global.nfs_version))
            continue;
        if (fiber_start(&group, try_server, probe) < 0)
            or_exit(NULL);
        count++;
    }
    group_wait(&group);
    if (!session_is_stopping())
        print_probes(url, probes, count);
    for (size_t i = 0; i < count; i++) {
        free(probes[i].failure);
        free(probes[i].registration);
    }
}

int probe_server(char *url)
{
    if (global.timeout == 0)
        global.timeout = USUAL_TIMEOUT;
    return operands_run(1, &url, ONLY_URLS, try_all);
}

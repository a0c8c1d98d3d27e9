/*
 * URLs as people type them. RFC 3986 forbids raw spaces and bytes beyond ASCII, which file names
 * have, so the text is split here and uriparser only decodes the parts.
 */
#include "base/address.h"
#include "base/error.h"

#include <ctype.h>
#include <ferry/nfs.h>
#include <stdlib.h>
#include <string.h>
#include <uriparser/Uri.h>

#define SCHEME "nfs://"
#define URL_FORM "nfs://HOST[:PORT]/PATH"
#define MAX_URL (4 * FERRY_PATH_MAX) /* a path of nothing but escapes fits */

struct parsed_url {
    struct ferry_url url;
    const char *addresses[MAX_HOST_ADDRESSES];
    unsigned address_count;
    char text[]; /* the authority, the path and the parameters, each cut off and decoded in place */
};

bool ferry_is_url(const char *text)
{
    const char *const slash = strchr(text, '/');

    return slash && slash > text + 1 && slash[-1] == ':';
}

static int decode(char *text)
{
    if (uriUnescapeInPlaceA(text) != text + strlen(text))
        return fail(-EINVAL, "a URL cannot contain %%00");
    return 0;
}

static int parse_port(const char *text, uint16_t *port)
{
    char *end;
    const unsigned long number = strtoul(text, &end, 10);

    if (!isdigit((unsigned char)*text) || *end || number == 0 || number > UINT16_MAX)
        return fail(-EINVAL, "'%.40s' in the URL is not a port from 1 to 65535", text);
    *port = (uint16_t)number;
    return 0;
}

/* Cuts `*host` out of "HOST[:PORT]", and points `*port` at the rest, which may be empty. */
static int split_authority(char *text, char **host, char **port)
{
    const bool bracketed = *text == '[';
    char *const end = bracketed ? strchr(text, ']') : strchrnul(text, ':');

    if (strchr(text, '@'))
        return fail(-EINVAL, "an NFS URL takes no user name: the caller's own user is sent");
    if (!end || (bracketed ? end[1] && end[1] != ':' : *end && strchr(end + 1, ':')))
        return fail(-EINVAL, "write an IPv6 address in brackets, as in nfs://[::1]/PATH");
    *host = text + bracketed;
    *port = end + bracketed + (end[bracketed] == ':');
    *end = '\0';
    if (!**host)
        return fail(-EINVAL, "the URL names no host: write " URL_FORM);
    return 0;
}

static int parse_authority(char *text, struct ferry_url *url)
{
    char *host;
    char *port;
    int status = split_authority(text, &host, &port);

    if (status == 0)
        status = decode(host);
    if (status < 0)
        return status;
    /* What follows a '%' is an interface's name, whose case counts. */
    for (char *at = host; *at && *at != '%'; at++)
        if (*at >= 'A' && *at <= 'Z')
            *at += 'a' - 'A';
    url->host = host;
    return *port ? parse_port(port, &url->port) : 0;
}

/* `path` starts with a slash. */
static int tidy_path(char *path, struct ferry_url *url)
{
    size_t length = 1;

    for (const char *at = path + 1; *at; at++)
        if (*at != '/' || path[length - 1] != '/')
            path[length++] = *at;
    url->trailing_slash = path[length - 1] == '/';
    if (url->trailing_slash && length > 1)
        length--;
    path[length] = '\0';
    url->path = path;
    if (length >= FERRY_PATH_MAX)
        return fail(-ENAMETOOLONG, "the URL's path is longer than %d bytes", FERRY_PATH_MAX - 1);
    return 0;
}

static int parse_parameter(char *text, struct parsed_url *parsed)
{
    const char *const name = strsep(&text, "=");
    const int status = text ? decode(text) : 0;

    if (status < 0)
        return status;
    if (text && strcmp(name, "nfsport") == 0)
        return parse_port(text, &parsed->url.nfs_port);
    if (text && strcmp(name, "mountport") == 0)
        return parse_port(text, &parsed->url.mount_port);
    if (text && strcmp(name, "version") == 0) {
        parsed->url.version = strcmp(text, "4") == 0 ? "4.1" : text; /* as libnfs writes it */
        return 0;
    }
    if (!text || strcmp(name, "address") != 0)
        return fail(-EINVAL,
                    "'%.40s' in the URL is not version=, nfsport=, mountport= or address=; "
                    "write a '?' in a name as %%3F",
                    name);
    if (parsed->address_count == COUNT_OF(parsed->addresses) - 1)
        return fail(-EINVAL, "a URL can name at most %zu addresses", COUNT_OF(parsed->addresses));
    parsed->addresses[parsed->address_count++] = text;
    return 0;
}

/* Copies the parts to `parsed->text`, with a slash of the path's own between them. */
static char *lay_out(struct parsed_url *parsed, const char *authority, size_t length,
                     const char *rest)
{
    char *const path = parsed->text + length + 1;

    memcpy(parsed->text, authority, length);
    path[0] = '/';
    memcpy(path + 1, rest, strlen(rest) + 1);
    return path;
}

static int parse_after_scheme(const char *text, struct parsed_url *parsed)
{
    const size_t length = strcspn(text, "/?");
    char *rest = lay_out(parsed, text, length, text + length);
    char *const path = strsep(&rest, "?");
    int status = parse_authority(parsed->text, &parsed->url);

    if (status == 0)
        status = decode(path);
    if (status == 0)
        status = tidy_path(path, &parsed->url);
    while (status == 0 && rest)
        status = parse_parameter(strsep(&rest, "&"), parsed);
    return status;
}

/* In "NAME://", only a dot or a bracket shows that NAME is a host and not another scheme. */
static bool has_other_scheme(const char *text, const char *slash)
{
    return slash[1] == '/' && text + strcspn(text, ".[") > slash;
}

static int parse(const char *text, struct parsed_url *parsed)
{
    const char *const slash = strchr(text, '/');

    if (strncasecmp(text, SCHEME, strlen(SCHEME)) == 0)
        return parse_after_scheme(text + strlen(SCHEME), parsed);
    if (!ferry_is_url(text) || has_other_scheme(text, slash))
        return fail(-EINVAL,
                    "'%.200s' is not an NFS URL: write " URL_FORM ", or HOST:/PATH with one slash",
                    text);
    char *const path = lay_out(parsed, text, (size_t)(slash - 1 - text), slash);
    const int status = parse_authority(parsed->text, &parsed->url);
    return status < 0 ? status : tidy_path(path, &parsed->url);
}

int ferry_url_parse(const char *text, struct ferry_url **url)
{
    const size_t length = strnlen(text, MAX_URL + 1);

    if (length > MAX_URL)
        return fail(-ENAMETOOLONG, "the URL is longer than %d bytes", MAX_URL);
    struct parsed_url *const parsed = calloc(1, sizeof *parsed + length + sizeof "\0/");
    if (!parsed)
        return fail_no_memory();
    const int status = parse(text, parsed);
    if (status < 0) {
        free(parsed);
        return status;
    }
    parsed->url.addresses = parsed->addresses;
    *url = &parsed->url;
    return 0;
}

void ferry_url_free(struct ferry_url *url)
{
    free(url);
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool ferry_url_same_server(const struct ferry_url *a, const struct ferry_url *b)
{
    for (size_t i = 0; a->addresses[i] || b->addresses[i]; i++)
        if (!same_text(a->addresses[i], b->addresses[i]))
            return false;
    return same_text(a->host, b->host) && same_text(a->version, b->version) && a->port == b->port &&
           a->nfs_port == b->nfs_port && a->mount_port == b->mount_port;
}

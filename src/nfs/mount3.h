/* The MOUNT protocol, version 3 (RFC 1813, appendix I). Its statuses are in nfs3.h. */
#pragma once

#define MOUNT_PROGRAM 100005
#define MOUNT3_VERSION 3
#define MOUNT3_MAX_PATH 1024
#define MOUNT3_MAX_NAME 255

enum mount3_procedure {
    MOUNT3_NULL,
    MOUNT3_MNT,
    MOUNT3_DUMP,
    MOUNT3_UMNT,
    MOUNT3_UMNTALL,
    MOUNT3_EXPORT,
};

/* The kinds of credentials that MNT lists. */
enum mount3_flavour {
    MOUNT3_AUTH_NONE,
    MOUNT3_AUTH_UNIX,
};

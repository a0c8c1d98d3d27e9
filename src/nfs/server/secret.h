/* The keys that let an export's handles outlast the server. docs/server.md has the format. */
#pragma once

#include "nfs/server/handle.h"

/* Opens the folder that holds this user's secrets, making it if need be, and gives its path, in
   PATH_MAX bytes. */
int secret_open_folder(char *path);

/*
 * Reads the stored keys of the export whose real path is `directory`. If there are none yet, those
 * in `keys` become them. A failure leaves `keys` as it was.
 */
int secret_load(int folder, const char *folder_path, const char *directory,
                struct handle_keys *keys);

/* `ferry info URL`: trying each way to reach a server. */
#pragma once

/* Returns an exit status. */
int probe_server(char *url);

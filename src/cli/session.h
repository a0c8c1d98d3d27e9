/* The life of a client subcommand: its context, its event loop, and stopping early. */
#pragma once

#include <ferry/ferry.h>

#define SECONDS_TO_TIDY 5 /* after a stop, while the server answers */

/*
 * Calls `run` on a fiber, waits for it, and frees what the session holds. Returns an exit status,
 * or ends the process by the signal that stopped it.
 */
int session_run(void (*run)(void *argument), void *argument);

/* --timeout, as a context takes it. */
uint32_t session_timeout_ms(void);
struct ferry_context *session_context(void);
/* The mask that the process began with. Its own is zero, since a server applies none. */
uint32_t session_umask(void);
/* Has `tick` called after each turn of the loop, and a few times a second at least. */
void session_set_tick(void (*tick)(void));

/* Asks every fiber to undo what it has half done, and allows `seconds` for that. */
void session_stop(double seconds);
/* For operations that are not a fiber's: has `cancel` called if they outstay a stop. */
void session_on_overdue(void (*cancel)(void *user), void *user);
/* After a stop or a signal. Any thread may ask. */
bool session_is_stopping(void);

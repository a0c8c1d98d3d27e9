/* Threads for the system calls that take long, so that the network goes on meanwhile. */
#pragma once

#include <stdint.h>

/*
 * Has a worker call `function`, while this fiber waits for the result. Calls in one line run one
 * at a time, in order. A descriptor makes a good line: a stream needs the order, and writes to one
 * file would only fight for its lock.
 */
int64_t worker_call(int line, int64_t (*function)(void *argument), void *argument);

/* Makes the system calls that workers are blocked in fail with EINTR. */
void workers_interrupt(void);
/* No call may be running. */
void workers_close(void);

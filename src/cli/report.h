/* Lines on standard error, and the exit status that follows from them. */
#pragma once

#include "common.h"

#include <stdarg.h>

enum {
    STATUS_DONE,
    STATUS_FAILED,
    STATUS_MISUSE
};

/* Each prints one line, with control codes escaped. */
FORMAT(1, 2) void report_note(const char *format, ...);
FORMAT(1, 2) void report_failure(const char *format, ...);
/* Points to the help, and returns STATUS_MISUSE. */
FORMAT(1, 2) int report_misuse(const char *format, ...);

/* Names the subcommand whose help report_misuse() points to. */
void report_set_command(const char *name);
unsigned report_failure_count(void);

/* Flushes standard output. Returns the errno of its latest failure, which stdio forgets, or 0. */
int flush_output(void);

/* Shows a line that the next one replaces, on a terminal. "" removes it. */
void report_status(const char *line);

/* Ends the command if an allocation failed. Only for where that leaves nothing half done. */
void *or_exit(void *allocated);

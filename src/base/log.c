#include "base/log.h"

#include <ferry/ferry.h>
#include <stdarg.h>
#include <stdio.h>

static ferry_log_handler *log_handler;
static void *log_user;

void ferry_set_log(ferry_log_handler *handler, void *user)
{
    log_handler = handler;
    log_user = user;
}

void log_line(const char *format, ...)
{
    char text[512];
    va_list arguments;

    if (!log_handler)
        return;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    log_handler(log_user, text);
}

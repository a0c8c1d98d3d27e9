/* Lines for whoever called ferry_set_log(). Not for the data path. */
#pragma once

#include "base/macros.h"

void log_line(const char *format, ...) PRINTF_LIKE(1, 2);

/* Results on standard output, as a table or as one JSON object a line. */
#pragma once

#include "match.h"

void report_heading(void);
void report_row(const struct match *match, const struct result *result);
void report_json(const struct match *match, const struct result *result);
/* A trial on its own, with no ratio. */
void report_trial(const struct match *match, const struct entrant *entrant,
                  const struct outcome *outcome, bool as_json);

/* Copying a folder with all that it holds. */
#pragma once

#include "copy.h"

/* Into a folder that is there already, it merges. Reports its own failures. */
void tree_copy(const struct place *source, const struct target *target);

/* This host's files. */
#pragma once

#include "volume.h"

extern const struct volume local_volume;

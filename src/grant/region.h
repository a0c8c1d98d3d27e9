/* Regions: memory whose life Ferry knows, and so may keep pinned. Any thread may call. */
#pragma once

#include "device/device.h"

#include <pthread.h>

struct ferry_region;

struct region_table {
    pthread_mutex_t lock;
};

/* What a listener passes to ferry_accept(). */
#pragma once

#include "device/device.h"

struct ferry_request {
    struct list link;
    struct connect_request *arrival;
    uint32_t depth;
    char registration[16];
};

int endpoint_check_depth(uint32_t depth);
/* The depth that a peer asks for, or 0 if it speaks another protocol. */
uint32_t endpoint_greeted_depth(const uint8_t *greeting, size_t length);

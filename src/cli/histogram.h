/* Percentiles of any number of times, in fixed memory, to within 1%. */
#pragma once

#include <stdint.h>

#define HISTOGRAM_STEP_BITS 7 /* each doubling is cut into 2^7 steps */

/* All zero is empty. */
struct histogram {
    uint64_t count;
    uint64_t largest;
    uint64_t buckets[(64 - HISTOGRAM_STEP_BITS + 1) << HISTOGRAM_STEP_BITS];
};

void histogram_add(struct histogram *histogram, uint64_t value);
/* The least value that at least `percent` of those added do not exceed. */
uint64_t histogram_percentile(const struct histogram *histogram, double percent);

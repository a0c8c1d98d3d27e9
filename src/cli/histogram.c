#include "histogram.h"

#include "common.h"

#define STEPS (1U << HISTOGRAM_STEP_BITS)

void histogram_add(struct histogram *histogram, uint64_t value)
{
    const unsigned shift = (unsigned)(63 - __builtin_clzll(value | STEPS) - HISTOGRAM_STEP_BITS);

    histogram->buckets[shift * STEPS + (value >> shift)]++;
    histogram->count++;
    histogram->largest = larger(histogram->largest, value);
}

static uint64_t top_of_bucket(unsigned index)
{
    const unsigned shift = index < STEPS ? 0 : index / STEPS - 1;

    return ((uint64_t)(index - shift * STEPS + 1) << shift) - 1;
}

uint64_t histogram_percentile(const struct histogram *histogram, double percent)
{
    uint64_t seen = 0;

    for (unsigned i = 0; i < LENGTH_OF(histogram->buckets); i++) {
        seen += histogram->buckets[i];
        if (seen > 0 && (double)seen * 100 >= percent * (double)histogram->count)
            return smaller(top_of_bucket(i), histogram->largest);
    }
    return 0;
}

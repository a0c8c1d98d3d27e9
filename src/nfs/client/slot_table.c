#include "nfs/client/slot_table.h"

#include "base/macros.h"

#define WORD_BITS 64
#define FIRST_SEQUENCE 1

static uint64_t bit_of(uint32_t slot)
{
    return UINT64_C(1) << slot % WORD_BITS;
}

void slot_table_init(struct slot_table *table, uint32_t count)
{
    count = (uint32_t)min_size(count, MAX_SLOTS);
    *table = (struct slot_table){.count = count, .limit = count, .never_cut = count};
    for (uint32_t slot = 0; slot < count; slot++)
        table->sequences[slot] = FIRST_SEQUENCE;
}

static uint32_t lowest_free(const struct slot_table *table)
{
    for (uint32_t word = 0; word < SLOT_WORDS; word++)
        if (~table->taken[word])
            return word * WORD_BITS + (uint32_t)__builtin_ctzll(~table->taken[word]);
    return NO_SLOT;
}

uint32_t slot_table_take(struct slot_table *table)
{
    const uint32_t slot = lowest_free(table);

    if (slot >= table->limit)
        return NO_SLOT;
    table->taken[slot / WORD_BITS] |= bit_of(slot);
    return slot;
}

bool slot_table_is_full(const struct slot_table *table)
{
    return lowest_free(table) >= table->limit;
}

uint32_t slot_table_highest(const struct slot_table *table)
{
    uint32_t word = SLOT_WORDS - 1;

    while (word > 0 && !table->taken[word])
        word--;
    return (word + 1) * WORD_BITS - 1 - (uint32_t)__builtin_clzll(table->taken[word]);
}

void slot_table_release(struct slot_table *table, uint32_t slot, bool was_counted)
{
    table->taken[slot / WORD_BITS] &= ~bit_of(slot);
    table->sequences[slot] += was_counted;
}

void slot_table_abandon(struct slot_table *table, uint32_t slot)
{
    table->abandoned[slot / WORD_BITS] |= bit_of(slot);
}

uint32_t slot_table_take_abandoned(struct slot_table *table)
{
    uint64_t any = 0;

    for (uint32_t word = 0; word < SLOT_WORDS; word++)
        any |= table->abandoned[word];
    if (!any)
        return NO_SLOT;
    uint32_t slot = table->last_taken;
    do
        slot = (slot + 1) % MAX_SLOTS;
    while (!(table->abandoned[slot / WORD_BITS] & bit_of(slot)));
    table->abandoned[slot / WORD_BITS] &= ~bit_of(slot);
    table->last_taken = slot;
    return slot;
}

void slot_table_resize(struct slot_table *table, uint32_t allowed, uint32_t target)
{
    const size_t highest = min_size(allowed, table->count - 1);

    table->limit = (uint32_t)min_size(highest, target) + 1;
    table->never_cut = (uint32_t)min_size(table->never_cut, highest + 1);
}

bool slot_table_restart(struct slot_table *table, uint32_t slot)
{
    if (slot < table->never_cut || table->sequences[slot] == FIRST_SEQUENCE)
        return false;
    table->sequences[slot] = FIRST_SEQUENCE;
    return true;
}

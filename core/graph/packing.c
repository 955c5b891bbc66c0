/* Greedy packing by size. */
#include "core/graph/packing.h"

#include <stdlib.h>

/* What is taken during one instruction. */
typedef LIST(Range) Taken;

/* Ties keep their order, so that every machine packs alike. */
static int by_falling_size(const void *a, const void *b)
{
    const Region *first = *(Region *const *)a, *second = *(Region *const *)b;
    if (first->bytes != second->bytes)
        return first->bytes > second->bytes ? -1 : 1;
    return (first > second) - (first < second);
}

static int64_t lowest_fit(const Region *region, const Taken *taken)
{
    int64_t offset = 0;
    for (int64_t tried = -1; tried != offset;) {
        tried = offset;
        for (int64_t at = region->life.begin; at < region->life.end; at++) {
            for (int64_t i = 0; i < taken[at].count; i++) {
                const Range other = taken[at].items[i];
                offset = other.begin < offset + region->bytes && offset < other.end ? other.end : offset;
            }
        }
    }
    return offset;
}

int64_t regions_pack(Regions *regions, int64_t instructions, int64_t bytes)
{
    Arena arena = {0};
    Region **order = ARENA_NEW(&arena, Region *, regions->count);
    for (int64_t i = 0; i < regions->count; i++)
        order[i] = &regions->items[i];
    qsort((void *)order, (size_t)regions->count, sizeof *order, by_falling_size);

    Taken *taken = ARENA_NEW(&arena, Taken, instructions);
    int64_t *offsets = ARENA_NEW(&arena, int64_t, regions->count), packed = 0;
    for (int64_t i = 0; i < regions->count && packed < bytes; i++) {
        offsets[i] = lowest_fit(order[i], taken);
        const Range range = {offsets[i], offsets[i] + order[i]->bytes};
        for (int64_t at = order[i]->life.begin; at < order[i]->life.end; at++)
            LIST_PUSH(&arena, taken[at], range);
        packed = int_max(packed, range.end);
    }
    for (int64_t i = 0; i < regions->count && packed < bytes; i++)
        order[i]->offset = offsets[i];
    arena_free(&arena);
    return int_min(packed, bytes);
}

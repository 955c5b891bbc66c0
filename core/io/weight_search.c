/* Each tensor votes for every prefix that leaves one of the model's names of its own. */
#include "core/io/weight_search.h"

#include "core/base/integer.h"
#include "core/base/names.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

const char *weight_plain_name(Arena *arena, const WeightSource *source, const char *name)
{
    static const char *const wrappers[] = {"module.", "_orig_mod.", "_checkpoint_wrapped_module.",
                                           "_fsdp_wrapped_module."};
    char *plain = ARENA_NEW(arena, char, strlen(name) + 1), *end = plain;
    for (size_t length = 0; *name; name += length) {
        length = strcspn(name, ".");
        length += name[length] == '.';
        bool wraps = false;
        for (int i = 0; i < COUNT_OF(wrappers); i++)
            wraps |= text_starts_with(name, wrappers[i]);
        end = wraps ? end : mempcpy(end, name, length);
    }
    plain += source->prefix && text_starts_with(plain, source->prefix) ? strlen(source->prefix) : 0;
    const Component *component = source->component;
    return component && component->rename ? component->rename(arena, component->spec, plain) : plain;
}

bool globs_match(const char *const *globs, int64_t count, const char *name)
{
    for (int64_t i = 0; i < count; i++)
        if (fnmatch(globs[i], name, 0) == 0)
            return true;
    return false;
}

bool weight_is_skipped(const WeightSource *source, const char *name)
{
    return globs_match(source->skip, source->skip_count, name);
}

Shape weight_wanted_shape(const WeightSource *source, const StoredTensor *tensor, const Parameter *wanted)
{
    const bool grows = source->adds_null_rows && wanted->null_row &&
                       shape_equal(tensor->shape, shape_with(wanted->shape, 0, wanted->shape.dim[0] - 1));
    Shape squeezed = tensor->shape;
    while (squeezed.rank > wanted->shape.rank && shape_width(squeezed) == 1)
        squeezed.rank--;
    const bool is_padded = source->component && source->component->rename && shape_equal(squeezed, wanted->shape);
    return grows || is_padded ? tensor->shape : wanted->shape;
}

/* Of two that differ only by wrappers, the longer comes first. */
static int compare_holders(const void *a, const void *b)
{
    const Holder *left = a, *right = b;
    if (left->score != right->score)
        return left->score > right->score ? -1 : 1;
    const size_t one = strlen(left->prefix), other = strlen(right->prefix);
    return one != other ? (one > other ? -1 : 1) : strcmp(left->prefix, right->prefix);
}

/* "" and "module." are one holder, where they hold as much; and so are two that differ by the source's own prefix. */
static Holders without_repeats(Arena *arena, Holders all, const WeightSource *source)
{
    const char **keys = ARENA_NEW(arena, const char *, all.count);
    for (int64_t i = 0; i < all.count; i++) {
        const char *plain = weight_plain_name(arena, source, all.items[i].prefix);
        const size_t own = source->prefix && text_ends_with(plain, source->prefix) ? strlen(source->prefix) : 0;
        keys[i] = text_format(arena, "%lld %.*s", (long long)all.items[i].score, (int)(strlen(plain) - own), plain);
    }
    const Occurrences distinct = names_count(arena, keys, all.count);
    Holders kept = {0};
    for (int64_t i = 0; i < all.count; i++)
        if (occurrences_find(&distinct, keys[i])->first == i)
            LIST_PUSH(arena, kept, all.items[i]);
    return kept;
}

Holders weight_holders(Arena *arena, const WeightEntry *stored, int64_t count, const Parameters *parameters,
                       const WeightSource *source)
{
    enum { DEEPEST = 32 };
    NameList names = {0}, votes = {0};
    LIST(const Parameter *) wanted = {0};
    for (const Parameter *parameter = parameters->items; parameter < parameters->items + parameters->count;
         parameter++) {
        const char *name = weight_source_name(source, parameter);
        if (name && !weight_is_skipped(source, name)) {
            LIST_PUSH(arena, names, name);
            LIST_PUSH(arena, wanted, parameter);
        }
    }
    const Occurrences index = names_count(arena, names.items, names.count);
    for (const WeightEntry *entry = stored; wanted.items && entry < stored + count; entry++) {
        const char *rest = entry->name;
        for (int depth = 0; rest && depth < DEEPEST;
             depth++, rest = strpbrk(rest, PREFIX_ENDS) ? strpbrk(rest, PREFIX_ENDS) + 1 : NULL) {
            const Occurrence *found = occurrences_find(&index, weight_plain_name(arena, source, rest));
            if (!found)
                continue;
            const char *prefix = text_format(arena, "%.*s", (int)(rest - entry->name), entry->name);
            LIST_PUSH(arena, votes, prefix);
            if (!entry->problem && shape_equal(entry->tensor->shape,
                                               weight_wanted_shape(source, entry->tensor, wanted.items[found->first])))
                LIST_PUSH(arena, votes, prefix);
        }
    }
    const Occurrences counted = names_count(arena, votes.items, votes.count);
    Holders holders = {0};
    for (int64_t i = 0; i < counted.count; i++)
        LIST_PUSH(arena, holders,
                  (Holder){counted.items[i].text, counted.items[i].count, counted.items[i].count >= 2 * names.count});
    if (holders.items)
        qsort(holders.items, (size_t)holders.count, sizeof *holders.items, compare_holders);
    return without_repeats(arena, holders, source);
}

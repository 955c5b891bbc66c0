/* Numbers a set's classes and attributes as another's are, by their names. */
#include "data/reader.h"

#include "core/base/names.h"

#include <assert.h>
#include <inttypes.h>

enum { MOST_SHOWN = 5, UNPAIRED = -1 };

typedef struct {
    Dataset *dataset;
    Arena *arena;
    const char *whose, *noun; /* "class" or "attribute" */
    const char *const *own, *const *known;
    int64_t own_count, known_count;
    int32_t *number;    /* for each own name, the known one's; or UNPAIRED */
    int32_t *origin;    /* and the other way round */
    const char **names; /* the known ones, but for any that an own one replaces */
} Pairing;

static void pair(Pairing *pairing, int64_t own, int64_t known)
{
    pairing->number[own] = (int32_t)known;
    pairing->origin[known] = (int32_t)own;
}

/* Names that are spelled alike come first, and then those that are only folded alike, on both sides uniquely. */
static void pair_by_name(Pairing *pairing)
{
    Arena *arena = pairing->arena;
    pairing->number = ARENA_NEW(arena, int32_t, pairing->own_count);
    pairing->origin = ARENA_NEW(arena, int32_t, pairing->known_count + pairing->own_count);
    pairing->names = ARENA_NEW(arena, const char *, pairing->known_count + pairing->own_count);
    for (int64_t i = 0; i < pairing->known_count; i++) {
        pairing->origin[i] = UNPAIRED;
        pairing->names[i] = text_copy(arena, pairing->known[i]);
    }
    const NameIndex own = name_index(arena, pairing->own, pairing->own_count),
                    known = name_index(arena, pairing->known, pairing->known_count);
    for (int64_t i = 0; i < pairing->own_count; i++) {
        pairing->number[i] = UNPAIRED;
        /* ImageNet has two classes called "crane", which only their places tell apart. */
        const int64_t found = name_index_find(&known, arena, pairing->own[i]);
        if (i < pairing->known_count && text_equal(pairing->own[i], pairing->known[i]))
            pair(pairing, i, i);
        else if (found >= 0 && occurrences_find(&known.exact, pairing->known[found])->count == 1 &&
                 name_index_find(&own, arena, pairing->known[found]) == i && pairing->origin[found] == UNPAIRED)
            pair(pairing, i, found);
    }
}

/* Those of `names` that have no partner, in quotes. `counts` may be NULL, or else says which matter. */
static NameList unpaired(Arena *arena, const char *const *names, const int32_t *partners, const bool *counts,
                         int64_t count)
{
    NameList list = {0};
    for (int64_t i = 0; i < count; i++)
        if (partners[i] == UNPAIRED && (!counts || counts[i]))
            LIST_PUSH(arena, list, text_format(arena, "'%s'", names[i]));
    return list;
}

static const char *brief(const Pairing *pairing, NameList names)
{
    return names_brief(pairing->arena, names.items, names.count, MOST_SHOWN);
}

/* Each new name takes the first place that is left, or else one at the end. */
static void replace(Pairing *pairing, const bool *used)
{
    NameList changes = {0};
    for (int64_t own = 0, known = 0; own < pairing->own_count; own++) {
        while (known < pairing->known_count && pairing->origin[known] != UNPAIRED)
            known++;
        if (pairing->number[own] != UNPAIRED || (used && !used[own]))
            continue;
        const bool is_added = known == pairing->known_count;
        LIST_PUSH(pairing->arena, changes,
                  is_added ? text_format(pairing->arena, "'%s' is added as number %" PRId64, pairing->own[own], known)
                           : text_format(pairing->arena, "'%s' goes on from what was learnt of '%s'", pairing->own[own],
                                         pairing->known[known]));
        pairing->known_count += is_added;
        pairing->names[known] = pairing->own[own];
        pair(pairing, own, known);
    }
    warning("%s has %s names that %s has not: %s", pairing->dataset->schema.source, pairing->noun, pairing->whose,
            brief(pairing, changes));
}

static bool refuse(const Pairing *pairing, NameList added, NameList lost, Error *error)
{
    const char *source = pairing->dataset->schema.source;
    if (added.count == 0)
        return error_input(error, "%s lacks the %s %s, which %s has", source, pairing->noun, brief(pairing, lost),
                           pairing->whose);
    return error_input(error, "%s has the %s %s, which %s has not%s%s", source, pairing->noun, brief(pairing, added),
                       pairing->whose, lost.count ? ", and lacks " : "", brief(pairing, lost));
}

static bool is_moved(const Pairing *pairing)
{
    for (int64_t i = 0; i < pairing->own_count; i++)
        if (pairing->number[i] != UNPAIRED && pairing->number[i] != i)
            return true;
    return false;
}

const bool *dataset_classes_in_use(Dataset *first)
{
    bool *used = ARENA_NEW(&first->arena, bool, first->schema.classes);
    for (const Dataset *dataset = first; dataset; dataset = dataset->next) {
        const Source *labels = &dataset->sources[schema_index(&dataset->schema, "labels")];
        if (!labels->array)
            return NULL;
        for (int64_t row = 0; row < dataset->stored_rows; row++)
            used[(int64_t)dtype_get(labels->dtype, labels->array, row)] = true;
    }
    return used;
}

static bool follow_classes(Pairing *pairing, NewNames rule, Error *error)
{
    const bool *used = dataset_classes_in_use(pairing->dataset);
    const NameList added = unpaired(pairing->arena, pairing->own, pairing->number, used, pairing->own_count),
                   lost = unpaired(pairing->arena, pairing->known, pairing->origin, NULL, pairing->known_count);
    if (rule != NEW_NAMES_ADDED && added.count > (rule == NEW_NAMES_REPLACE ? lost.count : 0))
        return refuse(pairing, added, lost, error);
    if (added.count)
        replace(pairing, used);
    else if (lost.count)
        pairing->dataset->lacked = brief(pairing, lost);
    for (Dataset *dataset = pairing->dataset; dataset; dataset = dataset->next) {
        Source *labels = &dataset->sources[schema_index(&dataset->schema, "labels")];
        assert(!labels->order);
        labels->order = is_moved(pairing) ? pairing->number : NULL;
        labels->order_count = pairing->own_count;
        dataset->schema.class_names = pairing->names;
        dataset->schema.classes = pairing->known_count;
    }
    return true;
}

static bool follow_attributes(Pairing *pairing, NewNames rule, Error *error)
{
    NameList added = unpaired(pairing->arena, pairing->own, pairing->number, NULL, pairing->own_count);
    const NameList lost = unpaired(pairing->arena, pairing->known, pairing->origin, NULL, pairing->known_count);
    if (lost.count && (rule == NEW_NAMES_REFUSED || lost.count != added.count))
        return refuse(pairing, added, lost, error);
    if (lost.count)
        replace(pairing, NULL);
    else if (added.count)
        warning("%s has the attribute %s, which %s has not, so that is left out", pairing->dataset->schema.source,
                brief(pairing, added), pairing->whose);
    for (Dataset *dataset = pairing->dataset; dataset; dataset = dataset->next) {
        const int index = schema_index(&dataset->schema, "cond");
        assert(!dataset->sources[index].order);
        dataset->sources[index].order = pairing->origin;
        dataset->schema.columns[index].shape = SHAPE(pairing->known_count);
        dataset->schema.attribute_names = pairing->names;
    }
    return true;
}

static bool follow(Pairing *pairing, const char *column, NewNames rule, Error *error)
{
    const char *source = pairing->dataset->schema.source;
    if (!pairing->own != !pairing->known && (pairing->own || pairing->own_count != pairing->known_count))
        warning("%s does not say what each %s is called, so those of %s go by their numbers",
                pairing->own ? pairing->whose : source, pairing->noun, pairing->own ? source : pairing->whose);
    if (!pairing->own || !pairing->known)
        return true;
    pair_by_name(pairing);
    return (text_equal(column, "labels") ? follow_classes : follow_attributes)(pairing, rule, error);
}

bool dataset_follow_names(Dataset *dataset, const Schema *known, const char *whose, NewNames rule, Error *error)
{
    const Schema own = dataset->schema;
    Pairing classes = {dataset,         &dataset->arena,    whose,       "class",
                       own.class_names, known->class_names, own.classes, .known_count = known->classes};
    if (schema_find(&own, "labels") && schema_find(known, "labels") && !follow(&classes, "labels", rule, error))
        return false;
    const Column *own_cond = schema_find(&own, "cond"), *known_cond = schema_find(known, "cond");
    if (!own_cond || !known_cond)
        return true;
    Pairing attributes = {dataset,
                          &dataset->arena,
                          whose,
                          "attribute",
                          own.attribute_names,
                          known->attribute_names,
                          shape_count(own_cond->shape),
                          .known_count = shape_count(known_cond->shape)};
    return follow(&attributes, "cond", rule, error);
}

const char *dataset_lacked_classes(const Dataset *dataset)
{
    return dataset->lacked;
}

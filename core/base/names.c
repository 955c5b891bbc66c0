/* Sorts names to count and find them, and folds them with utf8proc. */
#include "core/base/names.h"

#include "core/base/escape.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

const char *name_fold(Arena *arena, const char *name)
{
    char *mapped = (char *)utf8proc_NFKC_Casefold((const uint8_t *)escape_bytes(arena, name));
    char *folded = text_copy(arena, mapped ? mapped + strspn(mapped, " ") : name);
    free(mapped);
    for (char *end = folded + strlen(folded); end > folded && end[-1] == ' ';)
        *--end = '\0';
    for (char *joint = folded; (joint = strpbrk(joint, " -"));)
        *joint = '_';
    return folded;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(((const Occurrence *)a)->text, ((const Occurrence *)b)->text);
}

Occurrences names_count(Arena *arena, const char *const *names, int64_t count)
{
    Occurrences counted = {0};
    /* Runs of one name are common, and need not be sorted one by one. */
    for (int64_t i = 0; i < count; i++) {
        if (i > 0 && text_equal(names[i - 1], names[i]))
            counted.items[counted.count - 1].count++;
        else
            LIST_PUSH(arena, counted, (Occurrence){names[i], i, 1});
    }
    if (!counted.items)
        return counted;
    qsort(counted.items, (size_t)counted.count, sizeof *counted.items, compare_texts);
    Occurrence *last = counted.items;
    for (const Occurrence *next = last + 1; next < counted.items + counted.count; next++) {
        if (!text_equal(last->text, next->text)) {
            *++last = *next;
            continue;
        }
        last->first = next->first < last->first ? next->first : last->first;
        last->count += next->count;
    }
    counted.count = last + 1 - counted.items;
    return counted;
}

const Occurrence *occurrences_find(const Occurrences *counted, const char *name)
{
    const Occurrence key = {.text = name};
    return counted->items ? bsearch(&key, counted->items, (size_t)counted->count, sizeof key, compare_texts) : NULL;
}

static int compare_counts(const void *a, const void *b)
{
    const Occurrence *left = a, *right = b;
    const int64_t order = left->count != right->count ? right->count - left->count : left->first - right->first;
    return (order > 0) - (order < 0);
}

void occurrences_rank(Occurrences *counted)
{
    if (counted->items)
        qsort(counted->items, (size_t)counted->count, sizeof *counted->items, compare_counts);
}

NameIndex name_index(Arena *arena, const char *const *names, int64_t count)
{
    const char **folded = ARENA_NEW(arena, const char *, count);
    for (int64_t i = 0; i < count; i++)
        folded[i] = name_fold(arena, names[i]);
    return (NameIndex){names_count(arena, names, count), names_count(arena, folded, count)};
}

int64_t name_index_find(const NameIndex *index, Arena *arena, const char *name)
{
    const Occurrence *exact = occurrences_find(&index->exact, name);
    if (exact)
        return exact->first;
    const Occurrence *alike = occurrences_find(&index->folded, name_fold(arena, name));
    return alike && alike->count == 1 ? alike->first : -1;
}

const char *names_brief(Arena *arena, const char *const *names, int64_t count, int64_t most)
{
    if (count <= most + 1)
        return text_join(arena, names, count, " and ");
    return text_format(arena, "%s and %" PRId64 " more", text_join(arena, names, most, ", "), count - most);
}

bool name_is_among(const char *word, const char *const *words)
{
    while (*words && strcasecmp(word, *words) != 0)
        words++;
    return *words;
}

Label name_find_word(const char *name, const char *const *words)
{
    Label word;
    while (*name) {
        size_t length = 0;
        while (isalpha((unsigned char)name[length]) &&
               !(length && isupper((unsigned char)name[length]) && islower((unsigned char)name[length - 1])))
            length++;
        *(char *)mempcpy(word.text, name, length < sizeof word.text ? length : 0) = '\0';
        if (length && name_is_among(word.text, words))
            return word;
        name += length ? length : 1;
    }
    return (Label){""};
}

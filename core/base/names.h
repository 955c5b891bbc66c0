/* Names that people gave to classes, attributes or files: finding one however it is spelled, counting, and listing. */
#pragma once

#include "core/base/file.h"
#include "core/base/text.h"

/* The same for names that differ only in case, in how an accent is encoded, in spaces at the ends, or in having a
 * space, a hyphen or an underscore. */
const char *name_fold(Arena *arena, const char *name);

typedef struct {
    const char *text;
    int64_t first, count; /* where it first occurs, and how often */
} Occurrence;

typedef LIST(Occurrence) Occurrences;

/* Each distinct name, in byte order. */
Occurrences names_count(Arena *arena, const char *const *names, int64_t count);
/* NULL if it is not among those. */
const Occurrence *occurrences_find(const Occurrences *counted, const char *name);
/* Puts the commonest first. */
void occurrences_rank(Occurrences *counted);

typedef struct {
    Occurrences exact, folded;
} NameIndex;

NameIndex name_index(Arena *arena, const char *const *names, int64_t count);
/* The place of that very name, or else of the only one that folds as it does; otherwise -1. */
int64_t name_index_find(const NameIndex *index, Arena *arena, const char *name);

/* "a, b and c", or with more than `most` of them "a, b and 12 more". */
const char *names_brief(Arena *arena, const char *const *names, int64_t count, int64_t most);
/* Whether one of `words`, which end with NULL, is `word`, in any case. */
bool name_is_among(const char *word, const char *const *words);
/* The first word of a name that is among those, as it is spelled there; or "". Words are runs of letters, and a capital
 * may start one, as in "trainA". */
Label name_find_word(const char *name, const char *const *words);

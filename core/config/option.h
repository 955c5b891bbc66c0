/* Option tables. One row parses, validates, overrides, prints and documents its key:
 *
 *     {"heads", OPTION_INT(FlowDit, heads), .fallback = "12", .min = 1, .help = "attention heads; must divide dim"},
 *
 * A table ends with a row of zeros. Text and lists that are read live in the arena passed in. */
#pragma once

#include "core/base/file.h"
#include "core/base/shape.h"
#include "core/config/tree.h"

#include <stddef.h>

typedef enum {
    TYPE_INT,
    TYPE_REAL,
    TYPE_BOOL,
    TYPE_TEXT,
    TYPE_PATH,
    TYPE_CHOICE,
    TYPE_SHAPE,
    TYPE_INTERVAL,
    TYPE_DURATION,
    TYPE_LIST,
    TYPE_MAP
} OptionType;

/* What a number holds when the user wrote the option's `automatic` word, and when it is null. */
enum { OPTION_AUTO = -1, OPTION_UNSET = -2 };

/* How often something happens: by steps or by the clock. With both 0, never. */
typedef struct {
    int64_t steps;
    double seconds;
} Interval;

typedef struct Option Option;
struct Option {
    const char *key;
    OptionType type;
    size_t offset;
    /* The default, as YAML; without one the key must be given. Only a key whose default is "null" may be null, which
     * leaves a number OPTION_UNSET, text NULL and a shape of rank 0. */
    const char *fallback;
    double min, max;               /* inclusive; a `max` of 0 means none */
    bool above_min, below_max;     /* these make a bound exclusive */
    bool may_be_empty;             /* of text */
    const char *automatic;         /* a word, such as "auto", that a number takes as OPTION_AUTO */
    const char *const *choices;    /* ends with NULL; the field holds the index */
    const Option *inner;           /* a list's one row for all its items, or a map's table */
    size_t item_size;              /* of a list */
    int64_t length;                /* of a list; 0 allows any */
    const char *rival;             /* a key that says the same in another way: giving either makes the other null */
    bool any_kind;                 /* inherited even when the section's `kind` changes */
    const char *const *kept_among; /* or only when it changes among these, which end with NULL */
    bool own;                      /* never inherited from a base file */
    const char *help;
    /* Of a model's key: it says only where frozen weights are, or how they are held, so another value is not another
     * model. */
    bool incidental;
};

/* The field's offset. It does not compile if the field has another type. */
#define OPTION_FIELD(Struct, field, Type) _Generic(((Struct *)0)->field, Type : offsetof(Struct, field))

#define OPTION_INT(Struct, field) .type = TYPE_INT, .offset = OPTION_FIELD(Struct, field, int64_t)
#define OPTION_REAL(Struct, field) .type = TYPE_REAL, .offset = OPTION_FIELD(Struct, field, double)
#define OPTION_BOOL(Struct, field) .type = TYPE_BOOL, .offset = OPTION_FIELD(Struct, field, bool)
#define OPTION_TEXT(Struct, field) .type = TYPE_TEXT, .offset = OPTION_FIELD(Struct, field, const char *)
/* Text in which "~" and environment variables expand. */
#define OPTION_PATH(Struct, field) .type = TYPE_PATH, .offset = OPTION_FIELD(Struct, field, const char *)
/* The field is an enum whose values count from 0. */
#define OPTION_CHOICE(Struct, field, names)                                                                            \
    .type = TYPE_CHOICE, .offset = OPTION_FIELD(Struct, field, unsigned), .choices = (names)
/* A list of extents, each from 1 to `max`. A bare number is a list of one. */
#define OPTION_SHAPE(Struct, field) .type = TYPE_SHAPE, .offset = OPTION_FIELD(Struct, field, Shape)
/* A number of steps, or a duration such as 90m, 4h or 1h30m. */
#define OPTION_INTERVAL(Struct, field) .type = TYPE_INTERVAL, .offset = OPTION_FIELD(Struct, field, Interval)
/* The field is a struct with a table of its own. If the map may be null, the table's first row is text that must be
 * given, and null leaves the struct as it was: zeroed. */
#define OPTION_MAP(Struct, field, table) .type = TYPE_MAP, .offset = offsetof(Struct, field), .inner = (table)
/* A duration, in seconds, or 0. */
#define OPTION_DURATION(Struct, field) .type = TYPE_DURATION, .offset = OPTION_FIELD(Struct, field, double)
/* The field is a LIST. The other arguments are a row without key or offset that describes an item:
 * `.type = TYPE_REAL, .max = 1`, or `.type = TYPE_MAP, .inner = table`. A bare item is a list of one. */
#define OPTION_LIST(Struct, field, ...)                                                                                \
    .type = TYPE_LIST, .offset = offsetof(Struct, field), .item_size = sizeof(((Struct *)0)->field.items[0]),          \
    .inner = &(const Option)                                                                                           \
    {                                                                                                                  \
        __VA_ARGS__                                                                                                    \
    }

/* NULL if the table has no such key. */
const Option *options_find(const Option *options, const char *key);

/* Fills the struct at `values` from `map.value`, with defaults for the keys that it lacks. The value may be NULL.
 * `map.key` names the map in messages. */
bool options_read(void *values, const Option *options, Branch map, Arena *arena, Error *error);

/* The option's value in the struct at `values`, as one line of YAML that reads back the same. */
const char *option_text(Arena *arena, const Option *option, const void *values);
/* What the option takes: "a whole number from 1 up, or auto". */
const char *option_expects(Arena *arena, const Option *option);

/* The end of a message about a word that is none of the `names`: "did you mean 'x'?", or else "use x, y or z". */
const char *suggest_among(Arena *arena, const char *word, const char *const *names, int64_t count);

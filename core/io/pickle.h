/* Python's pickles, of protocols 2 to 5, read as data. Nothing is imported and nothing is called: where Python would
 * call something, the result is a record of what it would have called, and with what.
 *
 * Values live in the arena passed in, and their text points into the input. A value may be shared, and may hold
 * itself, so whatever walks them must bound its own depth. Every function here takes NULL for a value. */
#pragma once

#include "core/base/file.h"

/* Each takes under 150 bytes of memory. A checkpoint needs about 30 for a tensor, and CIFAR 3 for a picture. */
enum { PICKLE_MAX_OPCODES = 1000000 };

typedef enum {
    PICKLE_OTHER,      /* None, a float, or an integer beyond 64 bits */
    PICKLE_INTEGER,    /* or a truth value */
    PICKLE_TEXT,       /* or bytes */
    PICKLE_LIST,       /* or a tuple, or a set */
    PICKLE_DICT,       /* its items are keys and values in turn */
    PICKLE_GLOBAL,     /* its items are the texts of a module and of a name in it */
    PICKLE_OBJECT,     /* the result of a call. Its items are what was then put in it, as in a dict or a list. */
    PICKLE_PERSISTENT, /* stands for something outside the pickle, which its one item identifies */
} PickleKind;

typedef struct Pickled Pickled;
struct Pickled {
    PickleKind kind;
    union {
        int64_t integer;
        Mapping text;
        struct {
            const Pickled *callee, *arguments;
            const Pickled *state; /* what __setstate__ would be given, or NULL */
        };
    };
    LIST(Pickled *) items;
};

/* The caller adds the file's name to the message. */
bool pickle_read(const Pickled **out, Arena *arena, Mapping input, Error *error);

bool pickled_is(const Pickled *value, PickleKind kind);
/* Whether it is a global of this name, in whatever module: libraries move things between their private ones. */
bool pickled_is_global(const Pickled *value, const char *name);
/* The arguments, if it is the result of calling a global of this name; otherwise NULL. */
const Pickled *pickled_call(const Pickled *value, const char *name);
/* NULL if there is no such item. */
const Pickled *pickled_item(const Pickled *value, int64_t index);
/* What a dict, or an object that was filled like one, has under a key; or NULL. */
const Pickled *pickled_find(const Pickled *value, const char *key);
/* False unless it is an integer from 0 up. */
bool pickled_count(int64_t *out, const Pickled *value);
/* A copy of text that has at most `longest` bytes, none of them zero; otherwise NULL. */
const char *pickled_text(Arena *arena, const Pickled *value, int64_t longest);

/* A NumPy array of uint8 with two axes. */
typedef struct {
    const uint8_t *bytes;
    int64_t rows, columns, row_stride, column_stride;
} ByteMatrix;

/* False if it is anything else. */
bool pickled_matrix(ByteMatrix *out, const Pickled *value);

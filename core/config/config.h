/* A config: named sections, each read from an option table into its part of one struct.
 *
 * It is built up in layers: a file's bases, the file, then overrides. From one layer to the next, maps merge and all
 * else replaces, a key clears its `rival`, and a new `kind` drops the section's keys that are not `any_kind`. */
#pragma once

#include "core/config/option.h"

/* One of the kinds of a section whose keys depend on its `kind`. */
typedef struct {
    const char *name, *summary;
    const Option *options;
    size_t bytes; /* of the struct that they fill */
} SectionKind;

/* What such a section is read into. */
typedef struct {
    unsigned kind;
    void *values;
} KindValues;

/* A table of sections ends with a row of zeros. */
typedef struct {
    const char *name;
    size_t offset;
    const Option *options;
    /* In place of `options`: the kind with this index, or zeros just past the last. The first is the default. */
    SectionKind (*kinds)(unsigned index);
    const char *help;
    /* May be NULL. Of the section's struct: a bit for each row that is left unset, and so is not written out. */
    unsigned (*unset)(const void *values);
} Section;

/* A key that a later layer has cleared, with a new `kind` or with its rival. */
typedef struct {
    const Section *section;
    Branch key, cause;
} Dropped;

/* With a NULL tree, every key has its default. */
typedef struct {
    Arena *arena;
    const Section *sections;
    const Tree *tree;
    LIST(Dropped) dropped;
} Config;

/* Makes the tree that of a file over its bases. */
bool config_load(Config *config, const char *path, Error *error);
/* Adds a layer, which is a map of sections. */
void config_apply(Config *config, const Tree *layer);
/* NULL unless a layer gives this key. */
const Branch *config_find(const Config *config, const char *section, const char *key);
/* Checks every key and value, and fills the struct that the sections describe. */
bool config_read(const Config *config, void *values, Error *error);

/* For a config that reads: warns of values that a new `kind` has put back to their defaults, and of an argument that
 * its rival has cleared. */
void config_warn_of_resets(const Config *config, const void *values);

/* A layer that sets one key, such as "train.steps". */
const Tree *layer_of(Arena *arena, const char *key, const Tree *value, Origin origin);
/* The layer for an argument such as "train.steps=2", whose value is YAML. */
bool layer_parse(const Tree **out, Arena *arena, const char *argument, Error *error);

/* A section's `kind` key, for one that has `kinds`. It reads into a KindValues. */
Option section_kind_option(Arena *arena, const Section *section);

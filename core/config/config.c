/* Merges the layers of a config, and reads its sections. */
#include "core/config/config.h"

#include <string.h>
#include <strings.h>

static const Section *find_section(const Section *sections, const char *name)
{
    for (; sections->name; sections++)
        if (text_equal(sections->name, name))
            return sections;
    return NULL;
}

/* NULL for a key that is unknown, or that belongs to one kind. */
static const Option *find_option(const Section *section, const char *key)
{
    return section && section->options ? options_find(section->options, key) : NULL;
}

static Tree *new_map(Arena *arena)
{
    Tree *map = ARENA_NEW(arena, Tree, 1);
    map->kind = TREE_MAP;
    return map;
}

/* The `kind` of the layer above, if it names another than the layer below does. */
static const Branch *new_kind(const Tree *below, const Tree *above)
{
    const Branch *before = tree_find(below, "kind"), *after = tree_find(above, "kind");
    const bool named = before && after && before->value->text && after->value->text;
    return named && strcasecmp(before->value->text, after->value->text) != 0 ? after : NULL;
}

static bool is_kept_for(const Option *option, const Branch *kind)
{
    for (const char *const *name = option->kept_among; name && *name; name++)
        if (strcasecmp(*name, kind->value->text) == 0)
            return true;
    return option->any_kind;
}

/* The key above that clears this one, or NULL. */
static const Branch *cleared_by(const Section *section, const Branch *branch, const Tree *below, const Tree *above)
{
    const Option *option = find_option(section, branch->key);
    const Branch *rival = option && option->rival ? tree_find(above, option->rival) : NULL;
    if (rival && rival->value->kind != TREE_NULL)
        return rival;
    /* Overrides are a layer each, but `model.dim=8 model.kind=x` still means the new kind's dim. */
    const Branch *kind = section ? new_kind(below, above) : NULL;
    const bool is_kept = !kind || text_equal(kind->origin.source, branch->origin.source) ||
                         (option && is_kept_for(option, kind) && is_kept_for(option, tree_find(below, "kind")));
    return is_kept ? NULL : kind;
}

/* `sections` is given for the top map, and `section` for a map directly in it. */
static const Tree *merge(Config *config, const Section *sections, const Section *section, const Tree *below,
                         const Tree *above)
{
    Arena *arena = config->arena;
    if (!below || below->kind != TREE_MAP)
        return above;
    /* A heading with nothing under it takes nothing away. */
    if (above->kind != TREE_MAP)
        return above->kind == TREE_NULL && (sections || section) ? below : above;
    Tree *merged = new_map(arena);
    for (int64_t i = 0; i < below->branches.count; i++) {
        const Branch *branch = &below->branches.items[i];
        if (tree_find(above, branch->key))
            continue;
        const Branch *cause = cleared_by(section, branch, below, above);
        if (cause)
            LIST_PUSH(arena, config->dropped, (Dropped){section, *branch, *cause});
        else
            LIST_PUSH(arena, merged->branches, *branch);
    }
    for (int64_t i = 0; i < above->branches.count; i++) {
        Branch branch = above->branches.items[i];
        const Branch *old = tree_find(below, branch.key);
        if (old)
            branch.value =
                merge(config, NULL, sections ? find_section(sections, branch.key) : NULL, old->value, branch.value);
        LIST_PUSH(arena, merged->branches, branch);
    }
    return merged;
}

void config_apply(Config *config, const Tree *layer)
{
    config->tree = merge(config, config->sections, NULL, config->tree, layer);
}

const Branch *config_find(const Config *config, const char *section, const char *key)
{
    const Branch *map = tree_find(config->tree, section);
    return map ? tree_find(map->value, key) : NULL;
}

static const Tree *without_key(Arena *arena, const Tree *map, const char *key)
{
    if (!map || !tree_find(map, key))
        return map;
    Tree *rest = new_map(arena);
    for (int64_t i = 0; i < map->branches.count; i++)
        if (!text_equal(map->branches.items[i].key, key))
            LIST_PUSH(arena, rest->branches, map->branches.items[i]);
    return rest;
}

static void drop_own_keys(Config *config)
{
    Tree *inherited = new_map(config->arena);
    for (int64_t i = 0; config->tree && i < config->tree->branches.count; i++) {
        Branch branch = config->tree->branches.items[i];
        const Section *section = find_section(config->sections, branch.key);
        for (const Option *option = section ? section->options : NULL; option && option->key; option++)
            if (option->own)
                branch.value = without_key(config->arena, branch.value, option->key);
        LIST_PUSH(config->arena, inherited->branches, branch);
    }
    config->tree = inherited;
}

/* The files that are waiting for their bases, innermost first. */
typedef struct Heir {
    const char *path;
    const struct Heir *heir;
} Heir;

static bool load_file(Config *config, const Heir *file, Error *error);

static bool load_base(Config *config, const Heir *file, const Branch *base, Error *error)
{
    Arena *arena = config->arena;
    const char *where = origin_text(arena, base->origin);
    if (base->value->kind != TREE_SCALAR)
        return error_input(error, "%s: base must be the path of one config, not %s", where,
                           tree_describe(arena, base->value));
    const char *path = path_expand(arena, base->value->text);
    if (*path != '/' && strchr(file->path, '/'))
        path = path_join(arena, path_parent(arena, file->path), path);
    if (!path_is_file(path))
        return error_input(error, "%s: there is no file %s; base is relative to the file that names it", where, path);
    for (const Heir *heir = file; heir; heir = heir->heir)
        if (path_same(heir->path, path))
            return error_input(error, "%s: %s would be a base of itself; remove a 'base' from the circle", where, path);
    if (!load_file(config, &(Heir){path, file}, error))
        return false;
    drop_own_keys(config);
    return true;
}

static bool load_file(Config *config, const Heir *file, Error *error)
{
    const Tree *tree = NULL;
    if (!tree_load(&tree, config->arena, file->path, error))
        return false;
    if (tree->kind != TREE_MAP && tree->kind != TREE_NULL)
        return error_input(error, "%s: a config is a map of sections, such as 'train: {steps: 1000}', not %s",
                           file->path, tree_describe(config->arena, tree));
    const Branch *base = tree_find(tree, "base");
    if (base && base->value->kind != TREE_NULL && !load_base(config, file, base, error))
        return false;
    config_apply(config, without_key(config->arena, tree, "base"));
    return true;
}

bool config_load(Config *config, const char *path, Error *error)
{
    config->tree = NULL;
    return load_file(config, &(Heir){.path = path}, error);
}

const Tree *layer_of(Arena *arena, const char *key, const Tree *value, Origin origin)
{
    char *rest = text_copy(arena, key);
    for (char *dot; (dot = strrchr(rest, '.')); *dot = '\0')
        value = tree_pair(arena, (Branch){dot + 1, origin, value});
    return tree_pair(arena, (Branch){rest, origin, value});
}

/* Whether YAML has left a part of a plain value out, as a comment, an anchor or a tag. Nobody types those here. */
static bool lost_text(const Tree *value, const char *yaml)
{
    const bool is_plain = (value->kind == TREE_SCALAR || value->kind == TREE_NULL) && !strchr("'\"", *yaml);
    return is_plain && !text_starts_with(yaml, "!!") &&
           (strchr("#&!", *yaml) || strstr(yaml, " #") || strstr(yaml, "\t#"));
}

bool layer_parse(const Tree **out, Arena *arena, const char *argument, Error *error)
{
    const Origin origin = {.source = "the command line"};
    char *yaml = text_copy(arena, argument);
    const char *key = strsep(&yaml, "=");
    if (!yaml || !*yaml)
        return error_input(error, "%s: %s has no value; write %s=VALUE, or %s=null to unset it", origin.source, key,
                           key, key);
    /* Alone, "~" is YAML for null, but here it is the home folder. */
    const Tree *value = tree_scalar(arena, yaml);
    if (!text_equal(yaml, "~") && !tree_parse(&value, arena, yaml, origin.source, error))
        return error_context(error, "cannot read %s", argument);
    *out = layer_of(arena, key, lost_text(value, yaml) ? tree_scalar(arena, yaml) : value, origin);
    return true;
}

Option section_kind_option(Arena *arena, const Section *section)
{
    NameList names = {0};
    unsigned index = 0;
    do
        LIST_PUSH(arena, names, section->kinds(index).name);
    while (section->kinds(index++).name);
    return (Option){"kind", OPTION_CHOICE(KindValues, kind, names.items), .fallback = names.items[0],
                    .help = "which one; the other keys are that kind's own"};
}

/* The first of a section's kinds that has this key, or NULL. */
static const char *kind_with_key(const Section *section, const char *key)
{
    for (unsigned index = 0; section->kinds && section->kinds(index).name; index++)
        if (options_find(section->kinds(index).options, key))
            return section->kinds(index).name;
    return NULL;
}

/* Where a key does belong, as "'run.seed' or 'sample.seed'", or NULL. */
static const char *homes_of(const Config *config, const char *key)
{
    NameList homes = {0};
    for (const Section *section = config->sections; section->name; section++)
        if (find_option(section, key) || kind_with_key(section, key))
            LIST_PUSH(config->arena, homes, text_format(config->arena, "'%s.%s'", section->name, key));
    return homes.count ? text_join(config->arena, homes.items, homes.count, " or ") : NULL;
}

static bool refuse_section(const Config *config, const Branch *given, Error *error)
{
    Arena *arena = config->arena;
    const char *where = origin_text(arena, given->origin), *homes = homes_of(config, given->key);
    if (homes)
        return error_input(error, "%s: '%s' is not a section; did you mean %s?", where, given->key, homes);
    const char *dot = strchr(given->key, '.');
    if (dot)
        return error_input(error, "%s: unknown section '%s'; in a file, write '%.*s: {%s: ...}'", where, given->key,
                           (int)(dot - given->key), given->key, dot + 1);
    NameList names = {0};
    for (const Section *section = config->sections; section->name; section++)
        LIST_PUSH(arena, names, section->name);
    return error_input(error, "%s: unknown section '%s'; %s", where, given->key,
                       suggest_among(arena, given->key, names.items, names.count));
}

/* Explains a key that is spelt right but is in the wrong place. Misspelt ones are left to options_read. */
static bool check_misplaced(const Config *config, const Section *section, const Option *options, const Tree *map,
                            Error *error)
{
    for (int64_t i = 0; map && map->kind == TREE_MAP && i < map->branches.count; i++) {
        const Branch *given = &map->branches.items[i];
        if (options_find(options, given->key))
            continue;
        const char *where = origin_text(config->arena, given->origin);
        const char *kind = kind_with_key(section, given->key), *homes = homes_of(config, given->key);
        if (kind)
            return error_input(error, "%s: %s.%s is a key of kind %s, not of this one; remove it, or change %s.kind",
                               where, section->name, given->key, kind, section->name);
        if (homes)
            return error_input(error, "%s: unknown key '%s.%s'; did you mean %s?", where, section->name, given->key,
                               homes);
        if (find_section(config->sections, given->key))
            return error_input(error, "%s: '%s' is a section, not a key of '%s'; do not indent it", where, given->key,
                               section->name);
    }
    return true;
}

static bool read_table(const Config *config, const Section *section, const Option *options, Branch map, void *values,
                       Error *error)
{
    return check_misplaced(config, section, options, map.value, error) &&
           options_read(values, options, map, config->arena, error);
}

static bool read_kind(const Config *config, const Section *section, Branch map, KindValues *out, Error *error)
{
    Arena *arena = config->arena;
    const Option kind_only[] = {section_kind_option(arena, section), {0}};
    const Branch *named = tree_find(map.value, "kind");
    if (!options_read(out, kind_only, (Branch){map.key, map.origin, named ? tree_pair(arena, *named) : NULL}, arena,
                      error))
        return false;
    const SectionKind kind = section->kinds(out->kind);
    out->values = arena_alloc(arena, kind.bytes, 1);
    map.value = without_key(arena, map.value, "kind");
    return read_table(config, section, kind.options, map, out->values, error);
}

bool config_read(const Config *config, void *values, Error *error)
{
    for (int64_t i = 0; config->tree && i < config->tree->branches.count; i++)
        if (!find_section(config->sections, config->tree->branches.items[i].key))
            return refuse_section(config, &config->tree->branches.items[i], error);
    for (const Section *section = config->sections; section->name; section++) {
        const Branch *given = tree_find(config->tree, section->name);
        const Branch map = given ? *given : (Branch){section->name, {.source = "the config"}, NULL};
        void *part = (char *)values + section->offset;
        if (!(section->kinds ? read_kind(config, section, map, part, error)
                             : read_table(config, section, section->options, map, part, error)))
            return false;
    }
    return true;
}

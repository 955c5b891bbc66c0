/* Fuzzes YAML, the merging of layers, and every type of option. `base` is not followed, since it names other files. */
#include "core/config/print.h"
#include "tests/fuzz/targets.h"

#include <assert.h>

typedef struct {
    const char *match;
    double scale;
} Rule;

typedef struct {
    int64_t steps, batch;
    double epochs, rate;
    bool flip;
    const char *name, *path;
    unsigned device;
    Shape size;
    Interval every;
    LIST(double) betas;
    NameList skip;
    LIST(Rule) rules;
} Plain;

typedef struct {
    Plain plain;
    KindValues kinds;
} Values;

static const char *const devices[] = {"cpu", "cuda", NULL};

static const Option rule_options[] = {
    {"match", OPTION_TEXT(Rule, match), .fallback = "a"},
    {"scale", OPTION_REAL(Rule, scale), .fallback = "null", .above_min = true},
    {0},
};

static const Option plain_options[] = {
    {"steps", OPTION_INT(Plain, steps), .fallback = "10", .min = 1, .rival = "epochs"},
    {"epochs", OPTION_REAL(Plain, epochs), .fallback = "null", .rival = "steps"},
    {"batch", OPTION_INT(Plain, batch), .fallback = "auto", .max = 1e6, .automatic = "auto"},
    {"rate", OPTION_REAL(Plain, rate), .fallback = "1.0e-4"},
    {"flip", OPTION_BOOL(Plain, flip), .fallback = "false"},
    {"name", OPTION_TEXT(Plain, name), .fallback = "null"},
    {"path", OPTION_PATH(Plain, path), .fallback = "null"},
    {"device", OPTION_CHOICE(Plain, device, devices), .fallback = "cpu"},
    {"size", OPTION_SHAPE(Plain, size), .fallback = "null", .min = 1, .max = 1000},
    {"every", OPTION_INTERVAL(Plain, every), .fallback = "100"},
    {"betas", OPTION_LIST(Plain, betas, .type = TYPE_REAL, .max = 1), .length = 2, .fallback = "[0.9, 0.99]"},
    {"skip", OPTION_LIST(Plain, skip, .type = TYPE_TEXT), .fallback = "[]"},
    {"rules", OPTION_LIST(Plain, rules, .type = TYPE_MAP, .inner = rule_options), .fallback = "[]"},
    {0},
};

static SectionKind kinds(unsigned index)
{
    static const SectionKind table[] = {
        {"rule", "", rule_options, sizeof(Rule)}, {"plain", "", plain_options, sizeof(Plain)}, {0}};
    return table[index];
}

static const Section sections[] = {
    {"train", offsetof(Values, plain), .options = plain_options},
    {"model", offsetof(Values, kinds), .kinds = kinds},
    {0},
};

bool fuzz_config(Mapping input, Arena *arena, Error *error)
{
    const Tree *base = NULL, *tree = NULL;
    if (!tree_parse(&base, arena, "{train: {steps: 5}, model: {kind: rule, scale: 2}}", "the base", error) ||
        !tree_load(&tree, arena, fuzz_file(arena, input), error))
        return false;
    if (tree->kind != TREE_MAP)
        return error_input(error, "a config is a map, not %s", tree_describe(arena, tree));
    Config config = {arena, sections, .tree = base};
    config_apply(&config, tree);
    Values values = {0};
    if (!config_read(&config, &values, error))
        return false;
    assert(*config_text(arena, sections, &values));
    return true;
}

/* Applies parameter groups, and computes the schedule. */
#include "cmd/train/rates.h"

#include "core/base/integer.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <string.h>

enum { NEAR_NAMES = 3 };

/* How near the glob's letters come to any stretch of the name, since a glob usually spells only part of one. */
static int glob_distance(Arena *arena, const char *glob, const char *name)
{
    char *letters = text_copy(arena, glob), *end = letters;
    for (const char *next = glob; *next; next++)
        if (*next != '*')
            *end++ = *next;
    *end = '\0';
    int best = INT_MAX;
    for (const char *start = name; *start; start++)
        best = (int)int_min(best, text_distance(letters, text_format(arena, "%.*s", (int)(end - letters), start)));
    return best;
}

static const char *near_names(Arena *arena, const char *glob, const Parameters *parameters)
{
    int *distances = ARENA_NEW(arena, int, parameters->count);
    for (int64_t i = 0; i < parameters->count; i++)
        distances[i] = parameter_is_frozen(&parameters->items[i])
                           ? INT_MAX
                           : glob_distance(arena, glob, parameters->items[i].name);
    NameList names = {0};
    while (names.count < int_min(NEAR_NAMES, parameters->count)) {
        int64_t nearest = 0;
        for (int64_t i = 1; i < parameters->count; i++)
            nearest = distances[i] < distances[nearest] ? i : nearest;
        LIST_PUSH(arena, names, parameters->items[nearest].name);
        distances[nearest] = INT_MAX;
    }
    return text_join(arena, names.items, names.count, " and ");
}

bool warn_if_unmatched(const char *key, const char *glob, const Parameters *parameters)
{
    for (int64_t i = 0; i < parameters->count; i++)
        if (!parameter_is_frozen(&parameters->items[i]) && fnmatch(glob, parameters->items[i].name, 0) == 0)
            return false;
    Arena arena = {0};
    warning("%s: '%s' matches no parameter; the nearest names are %s", key, glob, near_names(&arena, glob, parameters));
    arena_free(&arena);
    return true;
}

static UpdateRule group_rule(const OptimSettings *optim, const GroupSettings *group, int64_t width)
{
    double rate = group->lr != OPTION_UNSET ? group->lr : optim->lr;
    if (group->lr_scale != OPTION_UNSET)
        rate *= group->lr_scale;
    if (group->base_dim != OPTION_UNSET)
        rate *= (double)group->base_dim / (double)width;
    return (UpdateRule){rate, group->weight_decay != OPTION_UNSET ? group->weight_decay : optim->weight_decay,
                        .frozen = group->freeze};
}

/* -1 if none matches. */
static int64_t first_group(const OptimSettings *optim, const char *name)
{
    for (int64_t i = 0; i < optim->groups.count; i++)
        if (fnmatch(optim->groups.items[i].match, name, 0) == 0)
            return i;
    return -1;
}

static bool is_layer_matrix(const Model *model, const Parameter *parameter)
{
    const Range layers = model_layers(model);
    return parameter->linear && parameter->block >= layers.begin && parameter->block < layers.end;
}

/* `group` is the parameter's, or -1. */
static bool choose_optimizer(UpdateRule *rule, const OptimSettings *optim, int64_t group, const Model *model,
                             const Parameter *parameter, Error *error)
{
    const GroupOptimizer asked = group < 0 ? GROUP_OPTIMIZER_AUTO : optim->groups.items[group].optimizer;
    if (asked != GROUP_OPTIMIZER_AUTO && optim->kind == OPTIMIZER_SGD)
        return error_input(error, "optim.groups[%" PRId64 "].optimizer needs optim.kind=adamw or muon, not sgd", group);
    rule->muon = !rule->frozen &&
                 (asked == GROUP_OPTIMIZER_AUTO ? optim->kind == OPTIMIZER_MUON && is_layer_matrix(model, parameter)
                                                : asked == GROUP_OPTIMIZER_MUON);
    const Shape shape = parameter->shape;
    if (rule->muon && !parameter->linear &&
        (shape.rank < 2 || shape.dim[0] == 1 || shape_count(shape_tail(shape)) == 1))
        return error_input(error,
                           "optim.groups[%" PRId64
                           "] gives %s to muon, which takes only matrices, and its shape is %s; "
                           "narrow '%s', or put a group with optimizer: adamw before it",
                           group, parameter->name, shape_text(shape).text, optim->groups.items[group].match);
    return true;
}

static bool check_muon(const OptimSettings *optim, bool has_matrices, Error *error)
{
    if (optim->kind == OPTIMIZER_MUON && !has_matrices)
        warning(
            "optim.kind=muon is left with no matrix of the model's layers, so adamw trains everything; a group with "
            "optimizer: muon gives it some");
    /* As the config.yaml of a run with AdamW has it. */
    if (has_matrices && optim->momentum == 0)
        warning("optim.momentum=0 leaves muon without momentum; null gives the usual 0.95");
    return !has_matrices || optim->momentum < 1 ||
           error_input(error, "optim.momentum=1 would keep muon's momentum at zero for ever; use less, such as 0.95");
}

bool rates_rules(const UpdateRule **out, Arena *arena, const OptimSettings *optim, const Model *model, Error *error)
{
    UpdateRule *rules = ARENA_NEW(arena, UpdateRule, model->parameters.count);
    bool *taken = ARENA_NEW(arena, bool, optim->groups.count), any_trained = false, any_muon = false;
    for (int64_t i = 0; i < model->parameters.count; i++) {
        const bool frozen = parameter_is_frozen(&model->parameters.items[i]);
        const int64_t group = frozen ? -1 : first_group(optim, model->parameters.items[i].name);
        rules[i] = (UpdateRule){optim->lr, optim->weight_decay, .frozen = frozen};
        if (group >= 0) {
            rules[i] = group_rule(optim, &optim->groups.items[group], model->traits.width);
            taken[group] = true;
        }
        if (!choose_optimizer(&rules[i], optim, group, model, &model->parameters.items[i], error))
            return false;
        any_trained |= !rules[i].frozen;
        any_muon |= rules[i].muon;
    }
    if (any_trained && !check_muon(optim, any_muon, error))
        return false;
    for (int64_t i = 0; i < optim->groups.count; i++) {
        const char *key = text_format(arena, "optim.groups[%" PRId64 "]", i), *glob = optim->groups.items[i].match;
        if (!taken[i] && !warn_if_unmatched(key, glob, &model->parameters))
            warning("%s: earlier groups take every parameter that '%s' matches; put it before them", key, glob);
    }
    *out = rules;
    return any_trained ||
           error_input(error,
                       "optim.groups freezes every parameter; put a group that trains some before the frozen one");
}

double rates_factor(const ScheduleSettings *schedule, int64_t done, int64_t steps)
{
    if (done < schedule->warmup)
        return schedule->start_factor + (1 - schedule->start_factor) * (double)done / (double)schedule->warmup;
    if (done <= steps - schedule->warmdown)
        return 1;
    const double rest = (double)(steps - done) / (double)schedule->warmdown;
    const double share = schedule->shape == WARMDOWN_COSINE ? (1 - cos(M_PI * rest)) / 2 : rest;
    return schedule->end_factor + (1 - schedule->end_factor) * share;
}

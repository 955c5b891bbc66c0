/* The random draws: the generator against its published values, and what is made from it against its distribution.
 * Seeds are fixed, and each bound is one that a right generator would break about once in a million seeds. */
#include "core/base/integer.h"
#include "core/ops/build.h"
#include "tests/support/rig.h"
#include "tests/support/test.h"

#include <stdlib.h>
#include <string.h>

/* ---- Statistics ---- */

typedef struct {
    const float *numbers;
    int64_t count;
} Sample;

static void assert_near(const char *what, double seen, double expected, double standard_error)
{
    if (!(fabs(seen - expected) <= 5 * standard_error))
        fail_msg("%s is %g, which is %.1f standard errors from %g", what, seen, (seen - expected) / standard_error,
                 expected);
}

static double moment(Sample sample, int power)
{
    double sum = 0;
    for (int64_t i = 0; i < sample.count; i++)
        sum += pow(sample.numbers[i], power);
    return sum / (double)sample.count;
}

static int compare_floats(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Kolmogorov and Smirnov's test, of the sample divided by `scale`. Ties are taken together, as a table needs. */
static void assert_distributed(Rig *rig, const char *what, Sample sample, double scale, double (*cumulative)(double))
{
    float *sorted = arena_copy(&rig->arena, sample.numbers, (size_t)sample.count * sizeof *sorted);
    qsort(sorted, (size_t)sample.count, sizeof *sorted, compare_floats);
    const double count = (double)sample.count, allowed = 2.7 / sqrt(count);
    for (int64_t i = 0; i < sample.count; i++) {
        if (i + 1 < sample.count && sorted[i + 1] == sorted[i])
            continue;
        const double seen = (double)(i + 1) / count, expected = cumulative(sorted[i] / scale);
        if (!(fabs(seen - expected) <= allowed))
            fail_msg("%s: %g of the draws are at most %g, not %g", what, seen, sorted[i], expected);
    }
}

static double correlation(const float *a, const float *b, int64_t count, int power)
{
    double sum_a = 0, sum_b = 0, aa = 0, bb = 0, ab = 0;
    for (int64_t i = 0; i < count; i++) {
        const double x = power == 1 ? a[i] : a[i] * a[i], y = power == 1 ? b[i] : b[i] * b[i];
        sum_a += x;
        sum_b += y;
        aa += x * x;
        bb += y * y;
        ab += x * y;
    }
    const double n = (double)count;
    return (n * ab - sum_a * sum_b) / sqrt((n * aa - sum_a * sum_a) * (n * bb - sum_b * sum_b));
}

/* Squares count too: two normal numbers that wrongly share a radius are not correlated themselves. */
static void assert_independent(const char *what, const float *a, const float *b, int64_t count)
{
    for (int power = 1; power <= 2; power++)
        assert_near(what, correlation(a, b, count, power), 0, 1 / sqrt((double)count));
}

static double normal(double x)
{
    return erfc(-x / sqrt(2)) / 2;
}

static double uniform(double x)
{
    return x;
}

static double centred_uniform(double x)
{
    return (x + 1) / 2;
}

static double logit_normal(double x)
{
    return normal(log(x / (1 - x)));
}

static double parabolic(double x)
{
    double below = 0, all = 0;
    for (int i = 0; i < 1000; i++) {
        const double weight = 2 - 7.7 * pow(i / 999.0 - 0.5, 2);
        all += weight;
        below += i <= lround(999 * x) ? weight : 0;
    }
    return below / all;
}

/* ---- Drawing ---- */

/* Runs as much of the graph as the value needs, for the places from `first` on. */
static Sample evaluate(Rig *rig, Value value, int64_t first)
{
    Graph *graph = value.graph;
    graph->outputs.count = 0;
    graph_add_output(graph, "drawn", value);
    graph_prune(graph);
    Executable *executable = NULL;
    Runtime *runtime = rig_load(&executable, rig, graph, value_extent(value, 0), NULL);
    rig_fill_ports(runtime, executable, first);
    rig_run(runtime, executable);
    const int64_t count = shape_count(value_shape(value));
    float *numbers = ARENA_NEW(&rig->arena, float, count);
    dtype_to_floats(numbers, value_dtype(value), runtime_port(runtime, executable, "drawn"), count);
    runtime_close(runtime);
    return (Sample){numbers, count};
}

static const Node *drawing_node(const Graph *graph, Purpose purpose)
{
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count; node++)
        if ((node->op == OP_RANDOM || node->op == OP_DROP) && node->attributes.draw.purpose == purpose)
            return node;
    fail_msg("the objective draws nothing for purpose %d", purpose);
    abort();
}

typedef struct {
    const char *keys; /* besides the sizes */
    int64_t batch, side, first;
    uint64_t seed;
} Objective;

/* What flow_dit's objective, in bf16, draws for a purpose. */
static Sample objective_draws(Rig *rig, Objective how, Purpose purpose)
{
    const char *keys = text_format(&rig->arena, "{dim: 8, layers: 1, heads: 2, %s}", how.keys ? how.keys : "");
    const Model *model = rig_flow(rig, keys, SHAPE(1, how.side, how.side));
    const Graph *graph = model_objective(model, &rig->arena, DTYPE_BF16, how.batch, how.seed);
    return evaluate(rig, drawing_node(graph, purpose)->out[0], how.first);
}

static Sample normal_draws(Rig *rig, int64_t batch, int64_t size, Purpose purpose)
{
    Graph *graph = graph_new(&rig->arena, DTYPE_F32, ARENA_NEW(&rig->arena, Parameters, 1));
    const Value sample_ids = input(graph, PORT_SAMPLE_IDS, DTYPE_I64, SHAPE(batch));
    return evaluate(rig, draw(sample_ids, SHAPE(size), (Draw){.purpose = purpose}, (Value){0}), 0);
}

/* ---- The generator ---- */

/* The values for philox4x32 with 10 rounds, from Salmon, Moraes, Dror and Shaw's Random123. */
static void philox_gives_the_published_values(void **state)
{
    (void)state;
    static const struct {
        Philox counter;
        uint64_t key;
        Philox answer;
    } known[] = {
        {{{0, 0, 0, 0}}, 0, {{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}}},
        {{{~0U, ~0U, ~0U, ~0U}}, UINT64_MAX, {{0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd}}},
        {{{0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}},
         0x299f31d0a4093822,
         {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}}},
    };
    for (int i = 0; i < COUNT_OF(known); i++)
        assert_memory_equal(philox_rounds(known[i].counter, known[i].key).word, known[i].answer.word, sizeof(Philox));
}

/* Saved runs depend on where each argument lies in the counter. These spell out the last published value's. */
static void draws_keep_their_place_in_the_counter(void **state)
{
    (void)state;
    const Philox got = philox_draw(0x299f31d0a4093822, (Purpose)0x85, 0x0370734413198a2e, 0xa308d3243f6a88);
    const Philox answer = {{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}};
    assert_memory_equal(got.word, answer.word, sizeof answer);
}

static void extreme_words_give_finite_numbers(void **state)
{
    (void)state;
    assert_true(philox_uniform(0) > 0 && philox_uniform(UINT32_MAX) < 1);
    float numbers[4];
    philox_normals((Philox){{0, 0, UINT32_MAX, UINT32_MAX}}, numbers);
    for (int i = 0; i < 4; i++)
        assert_true(fabsf(numbers[i]) < 6);
}

/* ---- The objective's draws ---- */

enum { NOISE_BATCH = 200, SIDE = 30, PIXELS = SIDE * SIDE, MANY = 20000 };

static void noise_is_standard_normal(void **state)
{
    const Sample noise = objective_draws(*state, (Objective){.batch = NOISE_BATCH, .side = SIDE}, PURPOSE_NOISE);
    assert_int_equal(noise.count, NOISE_BATCH * PIXELS);
    const double moments[] = {1, 0, 1, 0, 3, 0, 15, 0, 105};
    for (int64_t power = 1; power <= 4; power++)
        assert_near("a moment", moment(noise, (int)power), moments[power],
                    sqrt((moments[2 * power] - pow(moments[power], 2)) / (double)noise.count));
    assert_distributed(*state, "noise", noise, 1, normal);
}

static void noise_is_independent_across_elements_and_samples(void **state)
{
    const Sample noise = objective_draws(*state, (Objective){.batch = NOISE_BATCH, .side = SIDE}, PURPOSE_NOISE);
    const int64_t lags[] = {1, 2, 3, 4, 8, 16, 64, 256, PIXELS - 4, PIXELS, PIXELS + 4, 2L * PIXELS};
    for (int i = 0; i < COUNT_OF(lags); i++)
        assert_independent("the correlation at a lag", noise.numbers, noise.numbers + lags[i], noise.count - lags[i]);
}

static void noise_is_independent_across_seeds_and_distant_places(void **state)
{
    const Objective base = {.batch = 50, .side = SIDE};
    const Sample noise = objective_draws(*state, base, PURPOSE_NOISE);
    const Objective changes[] = {{.seed = 1}, {.seed = 1ULL << 32}, {.first = 1LL << 32}, {.seed = 1, .first = 1}};
    for (int i = 0; i < COUNT_OF(changes); i++) {
        const Objective how = {.batch = base.batch, .side = SIDE, .first = changes[i].first, .seed = changes[i].seed};
        assert_independent("the correlation", noise.numbers, objective_draws(*state, how, PURPOSE_NOISE).numbers,
                           noise.count);
    }
}

static void purposes_are_independent(void **state)
{
    const Sample noise = normal_draws(*state, 200, 101, PURPOSE_NOISE);
    for (Purpose other = PURPOSE_WEIGHT; other <= PURPOSE_SYNTHETIC; other++)
        if (other != PURPOSE_NOISE)
            assert_independent("the correlation", noise.numbers, normal_draws(*state, 200, 101, other).numbers,
                               noise.count);
}

static void draws_depend_on_the_place_and_not_the_batch(void **state)
{
    const Purpose purposes[] = {PURPOSE_NOISE, PURPOSE_TIME};
    for (int i = 0; i < COUNT_OF(purposes); i++) {
        const Sample all = objective_draws(*state, (Objective){.batch = 9, .side = 6}, purposes[i]);
        const Sample last = objective_draws(*state, (Objective){.batch = 4, .side = 6, .first = 5}, purposes[i]);
        assert_memory_equal(last.numbers, all.numbers + all.count - last.count, (size_t)last.count * sizeof(float));
    }
}

static Sample times(Rig *rig, const char *keys)
{
    const Sample t = objective_draws(rig, (Objective){.keys = keys, .batch = MANY, .side = 2}, PURPOSE_TIME);
    assert_int_equal(t.count, MANY);
    return t;
}

static void time_follows_t_dist(void **state)
{
    assert_distributed(*state, "uniform", times(*state, "t_dist: uniform"), 1, uniform);
    assert_distributed(*state, "logit_normal", times(*state, "t_dist: logit_normal"), 1, logit_normal);
    assert_distributed(*state, "parabolic", times(*state, "t_dist: parabolic"), 1, parabolic);
}

static void time_is_by_default_one_of_a_thousand_parabolic_points(void **state)
{
    const Sample t = times(*state, NULL);
    for (int64_t i = 0; i < t.count; i++)
        assert_true(fabs(999.0 * t.numbers[i] - round(999.0 * t.numbers[i])) < 1e-3);
    assert_distributed(*state, "t", t, 1, parabolic);
    assert_independent("the correlation of neighbours", t.numbers, t.numbers + 1, t.count - 1);
}

/* 1 for each sample whose condition became zeros. No sample may lose just a part of it. */
static Sample drops(Rig *rig, const char *keys)
{
    const Sample cond = objective_draws(rig, (Objective){.keys = keys, .batch = MANY, .side = 2}, PURPOSE_CONDITION);
    assert_int_equal(cond.count, MANY * RIG_ATTRIBUTES);
    float *dropped = ARENA_NEW(&rig->arena, float, MANY);
    for (int64_t i = 0; i < cond.count; i++) {
        if (i % RIG_ATTRIBUTES == 0)
            dropped[i / RIG_ATTRIBUTES] = cond.numbers[i] == 0;
        assert_true(dropped[i / RIG_ATTRIBUTES] == (cond.numbers[i] == 0));
    }
    return (Sample){dropped, MANY};
}

static void conditions_are_dropped_at_their_rate(void **state)
{
    assert_near("the default rate", moment(drops(*state, NULL), 1), 0.1, sqrt(0.1 * 0.9 / MANY));
    assert_near("the rate", moment(drops(*state, "cond_dropout: 0.6"), 1), 0.6, sqrt(0.6 * 0.4 / MANY));
}

static void dropout_time_and_noise_are_independent(void **state)
{
    Rig *rig = *state;
    const Sample dropped = drops(rig, "cond_dropout: 0.5"), t = times(rig, NULL);
    const Sample noise = objective_draws(rig, (Objective){.batch = MANY, .side = 2}, PURPOSE_NOISE);
    float *first_noise = ARENA_NEW(&rig->arena, float, MANY);
    for (int64_t i = 0; i < MANY; i++)
        first_noise[i] = noise.numbers[i * (noise.count / MANY)];
    assert_independent("dropout with time", dropped.numbers, t.numbers, MANY);
    assert_independent("dropout with noise", dropped.numbers, first_noise, MANY);
    assert_independent("time with noise", t.numbers, first_noise, MANY);
}

/* ---- Tokens and classes ---- */

/* 1 for each element that the objective replaces, which must be by `replacement`. No input has that value. */
static Sample replaced(Rig *rig, const Model *model, int64_t batch, Purpose purpose, float replacement)
{
    const Node node = *drawing_node(model_objective(model, &rig->arena, DTYPE_BF16, batch, 0), purpose);
    const Sample after = evaluate(rig, node.out[0], 0),
                 before = evaluate(
                     rig, drawing_node(model_objective(model, &rig->arena, DTYPE_BF16, batch, 0), purpose)->in[0], 0);
    float *changed = ARENA_NEW(&rig->arena, float, after.count);
    for (int64_t i = 0; i < after.count; i++) {
        changed[i] = after.numbers[i] == replacement;
        assert_true(after.numbers[i] == replacement || after.numbers[i] == before.numbers[i]);
    }
    return (Sample){changed, after.count};
}

static void tokens_are_replaced_one_by_one_at_their_rate(void **state)
{
    const char *keys = "{dim: 8, layers: 1, heads: 2, vocab: 17, token_noise: 0.05}";
    const Model *model = rig_model(*state, "image_gpt", keys, SHAPE(SIDE, SIDE));
    const Sample noise = replaced(*state, model, NOISE_BATCH, PURPOSE_TOKEN_NOISE, 1000 % 17);
    assert_near("the rate", moment(noise, 1), 0.05, sqrt(0.05 * 0.95 / (double)noise.count));
    const int64_t lags[] = {1, 4, noise.count / NOISE_BATCH};
    for (int i = 0; i < COUNT_OF(lags); i++)
        assert_independent("the correlation at a lag", noise.numbers, noise.numbers + lags[i], noise.count - lags[i]);
}

static void classes_become_the_null_class_at_their_rate(void **state)
{
    const Model *models[] = {
        rig_model(*state, "image_gpt", "{dim: 8, layers: 1, heads: 2, vocab: 7}", SHAPE(2, 2)),
        rig_model(*state, "latent_dit", "{dim: 8, layers: 1, heads: 2}", SHAPE(1, 2, 2)),
    };
    for (int i = 0; i < COUNT_OF(models); i++) {
        const Sample dropped = replaced(*state, models[i], MANY, PURPOSE_CONDITION, RIG_CLASSES);
        assert_near("the default rate", moment(dropped, 1), 0.1, sqrt(0.1 * 0.9 / MANY));
    }
}

static void latent_time_is_by_default_logit_normal(void **state)
{
    Rig *rig = *state;
    const Model *model = rig_model(rig, "latent_dit", "{dim: 8, layers: 1, heads: 2}", SHAPE(1, 2, 2));
    const Graph *graph = model_objective(model, &rig->arena, DTYPE_BF16, MANY, 0);
    assert_distributed(rig, "t", evaluate(rig, drawing_node(graph, PURPOSE_TIME)->out[0], 0), 1, logit_normal);
}

static const float logits[] = {1.5F, -1, 0.5F, 2, -2.5F, 0, 1};
static const int logit_ranks[] = {1, 5, 3, 0, 6, 4, 2}; /* 0 is the largest */

static Sample picks(Rig *rig, Pick how, int32_t position)
{
    float *rows = ARENA_NEW(&rig->arena, float, MANY *COUNT_OF(logits));
    for (int64_t i = 0; i < MANY; i++)
        memcpy(rows + i * COUNT_OF(logits), logits, sizeof logits);
    Graph *graph = graph_new(&rig->arena, DTYPE_F32, ARENA_NEW(&rig->arena, Parameters, 1));
    const Value all = constant(graph, DTYPE_F32, SHAPE(MANY, COUNT_OF(logits)), rows);
    const Value sample_ids = input(graph, PORT_SAMPLE_IDS, DTYPE_I64, SHAPE(MANY));
    const Value at = constant(graph, DTYPE_I32, SHAPE(1), &position);
    return evaluate(rig, pick(all, sample_ids, at, variable(graph, "tokens", DTYPE_I32, SHAPE(MANY, 2)), how), 0);
}

static void picks_follow_the_softmax_of_the_top_k_at_their_temperature(void **state)
{
    const Pick ways[] = {{1, 1, 0}, {2, 0.7, 0}, {3, 3, 0}, {4, 1, 3}, {5, 2, 6}, {6, 9, 1}};
    for (const Pick *how = ways; how < ways + COUNT_OF(ways); how++) {
        const Sample tokens = picks(*state, *how, 0);
        double weights[COUNT_OF(logits)], total = 0, counts[COUNT_OF(logits)] = {0};
        for (int v = 0; v < COUNT_OF(logits); v++)
            total += weights[v] = !how->top_k || logit_ranks[v] < how->top_k ? exp(logits[v] / how->temperature) : 0;
        for (int64_t i = 0; i < MANY; i++)
            counts[(int)tokens.numbers[i]]++;
        for (int v = 0; v < COUNT_OF(logits); v++) {
            const double p = weights[v] / total;
            assert_near("a token's share", counts[v] / MANY, p, sqrt(p * (1 - p) / MANY));
        }
    }
}

static void picks_are_independent_across_positions_samples_and_seeds(void **state)
{
    const Sample first = picks(*state, (Pick){.temperature = 2}, 0);
    assert_independent("two positions", first.numbers, picks(*state, (Pick){.temperature = 2}, 1).numbers, MANY);
    assert_independent("two seeds", first.numbers, picks(*state, (Pick){.seed = 1, .temperature = 2}, 0).numbers, MANY);
    assert_independent("neighbours", first.numbers, first.numbers + 1, MANY - 1);
}

/* ---- Initial weights ---- */

static Sample initial(Rig *rig, const Parameter *parameter, uint64_t seed)
{
    float *numbers = ARENA_NEW(&rig->arena, float, shape_count(parameter->shape));
    parameter_initialise(parameter, seed, 0, shape_count(parameter->shape), numbers);
    return (Sample){numbers, shape_count(parameter->shape)};
}

static void any_part_of_a_weight_equals_the_whole(void **state)
{
    Rig *rig = *state;
    for (InitKind kind = INIT_CONSTANT; kind <= INIT_NORMAL; kind++) {
        const Parameter parameter = {.name = "w", .shape = SHAPE(3, 7), .init = {kind, 0.3}};
        const Sample whole = initial(rig, &parameter, 5);
        for (int64_t first = 0; first < whole.count; first++)
            for (int64_t count = 0; first + count <= whole.count; count++) {
                float *part = ARENA_NEW(&rig->arena, float, count + 1);
                parameter_initialise(&parameter, 5, first, count, part);
                assert_memory_equal(part, whole.numbers + first, (size_t)count * sizeof *part);
                assert_true(part[count] == 0);
            }
    }
}

static void weights_follow_their_init_and_differ_by_name_and_seed(void **state)
{
    for (InitKind kind = INIT_UNIFORM; kind <= INIT_NORMAL; kind++) {
        Parameter parameter = {.name = "blocks.12.weight", .shape = SHAPE(MANY), .init = {kind, 0.02}};
        const Sample weights = initial(*state, &parameter, 0);
        assert_distributed(*state, "weights", weights, 0.02, kind == INIT_NORMAL ? normal : centred_uniform);
        assert_independent("neighbours", weights.numbers, weights.numbers + 1, MANY - 1);
        assert_independent("two seeds", weights.numbers, initial(*state, &parameter, 1).numbers, MANY);
        parameter.name = "blocks.21.weight";
        assert_independent("two names", weights.numbers, initial(*state, &parameter, 0).numbers, MANY);
    }
}

/* The constant that the PyTorch model starts a parameter at, or NaN where it keeps nn.Linear's default. */
static double original_constant(const char *name)
{
    if (text_ends_with(name, ".alpha"))
        return 0.5;
    if (text_ends_with(name, ".scale"))
        return 1;
    const bool zero = text_ends_with(name, ".shift") || text_ends_with(name, ".wo.weight") ||
                      text_starts_with(name, "timestep_vector.") || text_starts_with(name, "class_embed.");
    return zero ? 0 : NAN;
}

/* nn.Linear draws its weight and its bias uniformly within 1 / sqrt(inputs). */
static double linear_bound(Rig *rig, const Parameters *parameters, const char *name)
{
    const char *weight = text_format(&rig->arena, "%.*s.weight", (int)(strrchr(name, '.') - name), name);
    const int index = parameters_find(parameters, weight);
    assert_true(index >= 0);
    return 1 / sqrt((double)parameters->items[index].shape.dim[1]);
}

static void flow_dit_starts_as_the_original_does(void **state)
{
    Rig *rig = *state;
    const Parameters *parameters =
        &rig_flow(rig, "{dim: 96, layers: 2, heads: 2, patch: 8}", SHAPE(3, 8, 8))->parameters;
    /* Four linears with biases and two clamps; and in each layer three clamps, five linears and two biases. */
    assert_int_equal(parameters->count, 4 * 2 + 2 * 3 + 2 * (3 * 3 + 5 + 2));
    for (const Parameter *p = parameters->items; p < parameters->items + parameters->count; p++) {
        const Sample weights = initial(rig, p, 0);
        const double start = original_constant(p->name);
        const double bound = isnan(start) ? linear_bound(rig, parameters, p->name) : 0;
        double largest = 0;
        for (int64_t i = 0; i < weights.count; i++)
            largest = fmax(largest, fabs(weights.numbers[i] - (isnan(start) ? 0 : start)));
        if (largest > (float)bound || largest < bound * (1 - 14 / (double)weights.count))
            fail_msg("%s strays by up to %g, not %g", p->name, largest, bound);
        if (isnan(start))
            assert_distributed(rig, p->name, weights, bound, centred_uniform);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(philox_gives_the_published_values),
        cmocka_unit_test(draws_keep_their_place_in_the_counter),
        cmocka_unit_test(extreme_words_give_finite_numbers),
        RIG_TEST(noise_is_standard_normal),
        RIG_TEST(noise_is_independent_across_elements_and_samples),
        RIG_TEST(noise_is_independent_across_seeds_and_distant_places),
        RIG_TEST(purposes_are_independent),
        RIG_TEST(draws_depend_on_the_place_and_not_the_batch),
        RIG_TEST(time_follows_t_dist),
        RIG_TEST(time_is_by_default_one_of_a_thousand_parabolic_points),
        RIG_TEST(conditions_are_dropped_at_their_rate),
        RIG_TEST(dropout_time_and_noise_are_independent),
        RIG_TEST(tokens_are_replaced_one_by_one_at_their_rate),
        RIG_TEST(classes_become_the_null_class_at_their_rate),
        RIG_TEST(latent_time_is_by_default_logit_normal),
        RIG_TEST(picks_follow_the_softmax_of_the_top_k_at_their_temperature),
        RIG_TEST(picks_are_independent_across_positions_samples_and_seeds),
        RIG_TEST(any_part_of_a_weight_equals_the_whole),
        RIG_TEST(weights_follow_their_init_and_differ_by_name_and_seed),
        RIG_TEST(flow_dit_starts_as_the_original_does),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

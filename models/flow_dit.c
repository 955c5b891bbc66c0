/* A diffusion transformer over pixels, trained by flow matching. The time and the condition are one token each, ahead
 * of the patches. In place of most norms it has a learned tanh, the soft clamp. */
#include "models/flow.h"

typedef struct {
    int64_t dim, layers, heads, expansion, patch;
    double rope_base, cond_dropout;
    TimeDistribution t_dist;
} FlowDit;

static const Option options[] = {
    {"dim", OPTION_INT(FlowDit, dim), .fallback = "768", .min = 2, .max = 65536, .help = "width of each token"},
    {"layers", OPTION_INT(FlowDit, layers), .fallback = "12", .min = 1, .max = 1000, .help = "transformer blocks"},
    {"heads", OPTION_INT(FlowDit, heads), .fallback = "12", .min = 1, .help = "attention heads; must divide dim"},
    {"expansion", OPTION_INT(FlowDit, expansion), .fallback = "4", .min = 1, .max = 64,
     .help = "width of the gated MLP, in multiples of dim"},
    {"patch", OPTION_INT(FlowDit, patch), .fallback = "2", .min = 1, .help = "pixels along the side of a token"},
    {"rope_base", OPTION_REAL(FlowDit, rope_base), .fallback = "4126", .min = 1,
     .help = "base of the rotary frequencies"},
    {"cond_dropout", OPTION_REAL(FlowDit, cond_dropout), .fallback = "0.1", .max = 1,
     .help = "share of samples trained without their condition, which classifier-free guidance needs"},
    {"t_dist", OPTION_CHOICE(FlowDit, t_dist, time_distribution_names), .fallback = "parabolic",
     .help = "distribution of the training timesteps"},
    {0},
};

enum { LEADING_TOKENS = 2 };

static Value soft_clamp(Scope scope, Value x)
{
    const Shape width = SHAPE(value_extent(x, -1));
    const Value alpha = parameter(scope, "alpha", SHAPE(1), (Init){INIT_CONSTANT, 0.5});
    const Value scale = parameter(scope, "scale", width, (Init){INIT_CONSTANT, 1});
    return clamp_softly(x, alpha, scale, parameter(scope, "shift", width, (Init){0}));
}

/* Positions run along the whole sequence, the leading tokens too, and know nothing of rows and columns. */
static Value rotary_angles(Graph *graph, const FlowDit *spec, int64_t tokens)
{
    const int64_t half = spec->dim / spec->heads / 2;
    double *angles = ARENA_NEW(graph->arena, double, tokens *half);
    for (int64_t token = 0; token < tokens; token++)
        for (int64_t i = 0; i < half; i++)
            angles[token * half + i] = (double)token * pow(spec->rope_base, -(double)i / (double)half);
    return rotations(graph, angles, tokens, half);
}

/* The clamps on queries and keys span the whole width, not a head. */
static Value attention_block(Scope scope, const FlowDit *spec, Value x, Value angles)
{
    const int64_t head_width = spec->dim / spec->heads;
    const Value h = soft_clamp(child(scope, "layer_norm"), x);
    const Value qkv = linear(child(scope, "qkv"), h, (Linear){.out = 3 * spec->dim, .split = SPLIT_OUT, .sections = 3});
    const Value q =
        rope(soft_clamp(child(scope, "q_norm"), section(qkv, 0, 3)), angles, (Rope){.head_width = head_width});
    const Value k =
        rope(soft_clamp(child(scope, "k_norm"), section(qkv, 1, 3)), angles, (Rope){.head_width = head_width});
    const Value y = attention(q, k, section(qkv, 2, 3), (Attention){.head_width = head_width});
    return add(x, linear(child(scope, "wo"), y,
                         (Linear){.out = spec->dim, .bias = true, .start = START_ZERO_WEIGHT, .split = SPLIT_IN}));
}

static Value gated_mlp(Scope scope, const FlowDit *spec, Value x)
{
    const Linear up = {.out = spec->expansion * spec->dim, .split = SPLIT_OUT};
    const Value h = normalise(x, (Norm){.kind = NORM_LAYER, .epsilon = 1e-5});
    const Value hidden = linear(child(scope, "wi_0"), h, up);
    const Value y = activate(ACTIVATION_SILU, hidden, linear(child(scope, "wi_1"), h, up));
    return add(x, linear(child(scope, "wo"), y,
                         (Linear){.out = spec->dim, .bias = true, .start = START_ZERO_WEIGHT, .split = SPLIT_IN}));
}

static Value embed(Scope top, const FlowDit *spec, Value images, Value t, Value condition)
{
    const int64_t batch = value_extent(images, 0);
    const Linear leading = {.out = spec->dim, .bias = true, .start = START_ZERO, .precise = true};
    const Value patches =
        linear(child(top, "input_layer"), patchify(images, spec->patch), (Linear){.out = spec->dim, .bias = true});
    const Value time = linear(child(top, "timestep_vector"), reshape(t, SHAPE(batch, 1, 1)), leading);
    condition = reshape(condition, SHAPE(batch, 1, value_extent(condition, -1)));
    condition = soft_clamp(child(top, "class_norm"), linear(child(top, "class_embed"), condition, leading));
    return CONCAT(1, time, condition, patches);
}

static Value velocity(Graph *graph, const Model *model, Value images, Value t, Value condition)
{
    const FlowDit *spec = model->spec;
    const Scope transformer = child(root(graph), "transformer");
    const Shape image = shape_tail(value_shape(images));

    Value x = embed(root(graph), spec, images, t, condition);
    const int64_t tokens = value_extent(x, 1);
    const Value angles = rotary_angles(graph, spec, tokens);
    for (int64_t i = 0; i < spec->layers; i++) {
        const Scope layer = begin_layer(child(transformer, "blocks"), i);
        x = attention_block(child(layer, "attn"), spec, x, angles);
        x = gated_mlp(child(layer, "glu"), spec, x);
    }
    begin_block(transformer);
    x = soft_clamp(child(transformer, "out_norm"), x);
    x = linear(child(transformer, "output_layer"), x,
               (Linear){.out = image.dim[0] * spec->patch * spec->patch, .bias = true, .wide = true});
    return unpatchify(slice(x, 1, LEADING_TOKENS, tokens - LEADING_TOKENS), spec->patch, image);
}

/* Attributes as they are, a label one-hot, or else a lone zero. The null condition is all zeros. */
static Value read_condition(Graph *graph, const Model *model, int64_t batch)
{
    if (!model->traits.condition)
        return fill(graph, DTYPE_F32, SHAPE(batch, 1), 0);
    const Value given = column(graph, model, model->traits.condition, batch);
    return model->traits.classes ? one_hot(given, model->traits.classes) : given;
}

static Flow flow_of(const Model *model)
{
    const FlowDit *spec = model->spec;
    return (Flow){.velocity = velocity, .condition = read_condition, .dropout = spec->cond_dropout, .t = spec->t_dist};
}

static bool configure(Model *model, Error *error)
{
    const FlowDit *spec = model->spec;
    ModelTraits *traits = &model->traits;
    *traits = (ModelTraits){.width = spec->dim, .subject = "images", .parts = spec->heads, .parts_name = "model.heads"};
    const Column *found = NULL;
    if (!require_column(&found, model, (const char *[]){"images", NULL}, 3, "[channels, height, width]", error) ||
        !check_patch(found, spec->patch, error) || !check_heads(spec->dim, spec->heads, 2, error))
        return false;
    if (schema_find(&model->data, "cond")) {
        traits->condition = "cond";
        if (!require_column(&found, model, (const char *[]){"cond", NULL}, 1, "[attributes]", error))
            return false;
    } else if (schema_find(&model->data, "labels")) {
        traits->condition = "labels";
        traits->classes = model->data.classes;
    }
    traits->has_null = traits->condition && spec->cond_dropout > 0;
    return flow_configure(model, flow_of(model), error);
}

const ModelKind flow_dit_kind = {
    .name = "flow_dit",
    .summary = "a flow-matching diffusion transformer over pixels",
    .options = options,
    .spec_bytes = sizeof(FlowDit),
    .columns = {"images", "labels"},
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS,
    .sample_defaults = {.cfg = 1, .steps = 30},
};

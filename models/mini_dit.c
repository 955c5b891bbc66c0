/* The least that makes a class-conditioned diffusion transformer. docs/extending.md goes through it, as the pattern for
 * a new model. */
#include "models/flow.h"

typedef struct {
    int64_t dim, layers, heads, patch;
    double cond_dropout;
} MiniDit;

static const Option options[] = {
    {"dim", OPTION_INT(MiniDit, dim), .fallback = "128", .min = 2, .max = 65536, .help = "width of each token"},
    {"layers", OPTION_INT(MiniDit, layers), .fallback = "4", .min = 1, .max = 1000, .help = "transformer blocks"},
    {"heads", OPTION_INT(MiniDit, heads), .fallback = "4", .min = 1, .help = "attention heads; must divide dim"},
    {"patch", OPTION_INT(MiniDit, patch), .fallback = "4", .min = 1, .help = "pixels along the side of a token"},
    {"cond_dropout", OPTION_REAL(MiniDit, cond_dropout), .fallback = "0.1", .max = 1,
     .help = "share of samples trained without their class, which classifier-free guidance needs"},
    {0},
};

static const Norm layer_norm = {.kind = NORM_LAYER, .epsilon = 1e-5};

/* Each token is the sum of its patch, its place, the time and the class. */
static Value embed(Scope top, const Model *model, Value images, Value t, Value labels)
{
    const MiniDit *spec = model->spec;
    const Linear to_token = {.out = spec->dim, .bias = true};
    const Value patches = linear(child(top, "patches"), patchify(images, spec->patch), to_token);
    const int64_t batch = value_extent(patches, 0), tokens = value_extent(patches, 1);

    int32_t *numbers = ARENA_NEW(top.graph->arena, int32_t, batch * tokens);
    for (int64_t i = 0; i < batch * tokens; i++)
        numbers[i] = (int32_t)(i % tokens);
    const Value place = embedding(table(child(top, "places"), (Table){.rows = tokens, .width = spec->dim, .std = 0.5}),
                                  constant(top.graph, DTYPE_I32, SHAPE(batch, tokens), numbers));

    const Value waves = reshape(sinusoid(t, spec->dim, 30, 100), SHAPE(batch, 1, spec->dim));
    const Value classes =
        table(child(top, "classes"), (Table){model->traits.classes, spec->dim, 0.5, model->traits.has_null});
    const Value condition =
        add(linear(child(top, "time"), waves, to_token), embedding(classes, reshape(labels, SHAPE(batch, 1))));
    return add(add(patches, place), repeat(condition, tokens));
}

/* The split marks are all that tensor parallelism needs: a linear cut by its outputs, then one cut by its inputs. */
static Value block(Scope layer, const MiniDit *spec, Value x)
{
    const Linear back = {.out = spec->dim, .start = START_ZERO, .split = SPLIT_IN};
    const Value qkv = linear(child(layer, "qkv"), normalise(x, layer_norm),
                             (Linear){.out = 3 * spec->dim, .split = SPLIT_OUT, .sections = 3});
    const Value mixed = attention(section(qkv, 0, 3), section(qkv, 1, 3), section(qkv, 2, 3),
                                  (Attention){.head_width = spec->dim / spec->heads});
    x = add(x, linear(child(layer, "out"), mixed, back));
    const Value hidden =
        linear(child(layer, "up"), normalise(x, layer_norm), (Linear){.out = 4 * spec->dim, .split = SPLIT_OUT});
    return add(x, linear(child(layer, "down"), activate(ACTIVATION_GELU, hidden, (Value){0}), back));
}

static Value velocity(Graph *graph, const Model *model, Value images, Value t, Value labels)
{
    const MiniDit *spec = model->spec;
    const Scope top = root(graph);
    const Shape image = shape_tail(value_shape(images));
    Value x = embed(top, model, images, t, labels);
    for (int64_t i = 0; i < spec->layers; i++)
        x = block(begin_layer(child(top, "blocks"), i), spec, x);
    begin_block(top);
    x = linear(child(top, "head"), normalise(x, layer_norm),
               (Linear){.out = image.dim[0] * spec->patch * spec->patch, .bias = true, .wide = true});
    return unpatchify(x, spec->patch, image);
}

static Flow flow_of(const Model *model)
{
    const MiniDit *spec = model->spec;
    return (Flow){
        .velocity = velocity, .null = (double)model->traits.classes, .dropout = spec->cond_dropout, .t = TIME_UNIFORM};
}

static bool configure(Model *model, Error *error)
{
    const MiniDit *spec = model->spec;
    model->traits = (ModelTraits){.width = spec->dim,
                                  .subject = "images",
                                  .has_null = spec->cond_dropout > 0,
                                  .parts = spec->heads,
                                  .parts_name = "model.heads"};
    const Column *images = NULL;
    return require_column(&images, model, (const char *[]){"images", NULL}, 3, "[channels, height, width]", error) &&
           require_labels(model, OPTION_UNSET, error) && check_patch(images, spec->patch, error) &&
           check_heads(spec->dim, spec->heads, 2, error) && flow_configure(model, flow_of(model), error);
}

const ModelKind mini_dit_kind = {
    .name = "mini_dit",
    .summary = "the smallest class-conditioned diffusion transformer, as a pattern for new models",
    .options = options,
    .spec_bytes = sizeof(MiniDit),
    .columns = {"images", "labels"},
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS,
    .sample_defaults = {.cfg = 1, .steps = 30},
};

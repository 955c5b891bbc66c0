/* A diffusion transformer whose features learn from a frozen teacher's. It has what mini_dit lacks: components, a
 * second loss, a column of its own, adaLN, any size of picture, and a decoder. docs/extending.md quotes it. */
#include "models/flow.h"
#include "models/nn.h"

enum { PATCH = 2, TEACHER_WIDTH = 12, ZOOM = 2 };

typedef struct {
    int64_t dim, layers, heads;
    const char *teacher, *projector, *decoder_weights;
    double align;
    bool narrow_teacher, twice, decoder;
} DistilledDit;

static const Option options[] = {
    {"dim", OPTION_INT(DistilledDit, dim), .fallback = "16", .min = 2, .help = "width of each token"},
    {"layers", OPTION_INT(DistilledDit, layers), .fallback = "4", .min = 1, .help = "transformer blocks"},
    {"heads", OPTION_INT(DistilledDit, heads), .fallback = "4", .min = 1, .help = "attention heads; must divide dim"},
    {"teacher", OPTION_PATH(DistilledDit, teacher), .fallback = "null", .help = "its weights; by default random"},
    {"projector", OPTION_PATH(DistilledDit, projector), .fallback = "null", .help = "its first weights"},
    {"decoder_weights", OPTION_PATH(DistilledDit, decoder_weights), .fallback = "null", .help = "by default random"},
    {"align", OPTION_REAL(DistilledDit, align), .fallback = "0.5", .help = "the weight of the teacher's loss"},
    {"narrow_teacher", OPTION_BOOL(DistilledDit, narrow_teacher), .fallback = "false", .help = "stores it in bf16"},
    {"twice", OPTION_BOOL(DistilledDit, twice), .fallback = "false", .help = "runs the network on its own answer"},
    {"decoder", OPTION_BOOL(DistilledDit, decoder), .fallback = "false", .help = "enlarges the samples"},
    {0},
};

static const ColumnSpec own_columns[] = {{"style", DTYPE_BF16, .form = COLUMN_VECTOR}, {0}};

static const Norm norm = {.kind = NORM_LAYER, .epsilon = 1e-5};

static Value mlp(Scope scope, Value x, int64_t width)
{
    const Value hidden = linear(child(scope, "up"), x, (Linear){.out = 2 * width, .bias = true, .split = SPLIT_OUT});
    return linear(child(scope, "down"), activate(ACTIVATION_GELU, hidden, (Value){0}),
                  (Linear){.out = width, .split = SPLIT_IN});
}

static Value teach(Graph *graph, const Model *model, Value images)
{
    const Scope top = enter(graph, model_component(model, "teacher"));
    Value x = linear(child(top, "patches"), patchify(images, PATCH), (Linear){.out = TEACHER_WIDTH, .wide = true});
    for (int64_t i = 0; i < 2; i++) {
        const Scope layer = begin_layer(child(top, "blocks"), i);
        x = add(x, mlp(layer, rms_norm(child(layer, "norm"), x, norm), TEACHER_WIDTH));
    }
    return x;
}

/* `c` is [B, 1, dim]. */
static Value block(Scope layer, const DistilledDit *spec, Value x, Value c)
{
    const Norm per_head = {.group = spec->dim / spec->heads, .epsilon = 1e-5};
    const Value ada = linear(child(layer, "ada"), c, (Linear){.out = 3 * spec->dim, .bias = true, .wide = true});
    const Value h = modulate(normalise(x, norm), section(ada, 0, 3), section(ada, 1, 3));
    const Value qkv = linear(child(layer, "qkv"), h, (Linear){.out = 3 * spec->dim, .split = SPLIT_OUT, .sections = 3});
    const Value q = rms_norm(child(layer, "q_norm"), section(qkv, 0, 3), per_head);
    const Value mixed = attention(q, section(qkv, 1, 3), section(qkv, 2, 3), (Attention){.head_width = per_head.group});
    x = add_gated(x, section(ada, 2, 3),
                  linear(child(layer, "out"), mixed, (Linear){.out = spec->dim, .split = SPLIT_IN}));
    return add(x, mlp(layer, layer_norm(child(layer, "norm"), x, norm), spec->dim));
}

static Value condition_of(Scope top, const Model *model, FlowInput input)
{
    const DistilledDit *spec = model->spec;
    const Linear to_token = {.out = spec->dim, .wide = true};
    const Value classes = table(child(top, "classes"), (Table){model->traits.classes, spec->dim, 0.5, true});
    Value c = add(linear(child(top, "time"), sinusoid(input.t, spec->dim, 30, 100), to_token),
                  embedding(classes, input.conditions[0]));
    c = add(c, linear(child(top, "style"), input.conditions[1], to_token));
    return reshape(c, SHAPE(value_extent(c, 0), 1, spec->dim));
}

/* `features` are those of a middle layer. */
static Value denoise(Value *features, Graph *graph, const Model *model, FlowInput input)
{
    const DistilledDit *spec = model->spec;
    const Scope top = enter(graph, model->main);
    const Shape image = shape_tail(value_shape(input.x));
    const Value c = condition_of(top, model, input);
    Value x = linear(child(top, "patches"), patchify(input.x, PATCH), (Linear){.out = spec->dim, .wide = true});
    for (int64_t i = 0; i < spec->layers; i++) {
        x = block(begin_layer(child(top, "blocks"), i), spec, x, c);
        if (i == (spec->layers - 1) / 2)
            *features = x;
    }
    begin_block(top);
    x = linear(child(top, "head"), normalise(x, norm), (Linear){.out = image.dim[0] * PATCH * PATCH, .wide = true});
    return unpatchify(x, PATCH, image);
}

static Value network(Graph *graph, const Model *model, FlowInput input)
{
    const DistilledDit *spec = model->spec;
    const bool samples = value_exists(input.step);
    const Value wanted =
        samples ? (Value){0} : teach(graph, model, column(graph, model, "images", value_extent(input.x, 0)));
    Value features = {0};
    if (spec->twice)
        input.x = add(input.x, denoise(&features, graph, model, input));
    const Value velocity = denoise(&features, graph, model, input);
    if (samples)
        return velocity;
    const Scope projector = enter(graph, model_component(model, "projector"));
    const Value projected = linear(child(projector, "out"), features, (Linear){.out = TEACHER_WIDTH, .wide = true});
    add_loss(graph, "align", spec->align, squared_error(projected, wanted));
    return velocity;
}

static void conditions(Value *out, Graph *graph, const Model *model, int64_t batch, const SampleOptions *sample)
{
    (void)sample;
    out[0] = column(graph, model, "labels", batch);
    out[1] = column(graph, model, "style", batch);
}

/* Each cell becomes a square of pixels. */
static void decode(Sampler *sampler, const Model *model)
{
    Graph *graph = sampler_add_phase(sampler, 1);
    const int64_t height = sampler->options.height, width = sampler->options.width;
    const int64_t channels = schema_find(&model->data, "images")->shape.dim[0];
    const Value cells = patchify(input(graph, "images", DTYPE_F32, SHAPE(1, channels, height, width)), 1);
    const Value pixels =
        linear(child(root(graph), "up"), cells, (Linear){.out = (int64_t)3 * ZOOM * ZOOM, .wide = true});
    graph_add_output(graph, PORT_SAMPLES, unpatchify(pixels, ZOOM, SHAPE(3, ZOOM * height, ZOOM * width)));
}

static void add_components(Model *model, const DistilledDit *spec)
{
    const DType storage = spec->narrow_teacher ? DTYPE_BF16 : DTYPE_NONE;
    model_add_component(model, (Component){"teacher", .frozen = true, .storage = storage, .parts = TEACHER_WIDTH,
                                           .path = spec->teacher});
    model_add_component(model, (Component){"dit", .main = true});
    model_add_component(model, (Component){"projector", .path = spec->projector});
    if (!spec->decoder)
        return;
    const Component *decoder =
        model_add_component(model, (Component){"decoder", .frozen = true, .path = spec->decoder_weights});
    model_add_segment(model, (Segment){"dit", .phases = flow_sampler});
    model_add_segment(model, (Segment){"decoder", decoder, decode, .zoom = ZOOM, .tile = 4});
}

static bool configure(Model *model, Error *error)
{
    const DistilledDit *spec = model->spec;
    model->traits = (ModelTraits){.width = spec->dim,
                                  .subject = "images",
                                  .has_null = true,
                                  .parts = spec->heads,
                                  .parts_name = "model.heads",
                                  .size_multiple = PATCH};
    const Column *images = NULL, *style = NULL;
    if (!require_column(&images, model, (const char *[]){"images", NULL}, 3, "[channels, height, width]", error) ||
        !require_column(&style, model, (const char *[]){"style", NULL}, 1, "a vector for each picture", error) ||
        !require_labels(model, OPTION_UNSET, error) || !check_patch(images, PATCH, error) ||
        !check_heads(spec->dim, spec->heads, 2, error))
        return false;
    add_components(model, spec);
    const Flow flow = {.network = network,
                       .conditions = conditions,
                       .null = (double)model->traits.classes,
                       .dropout = 0.2,
                       .t = TIME_UNIFORM};
    return flow_configure(model, flow, error);
}

const ModelKind distilled_dit_kind = {
    .name = "distilled_dit",
    .summary = "a diffusion transformer that learns from a frozen teacher",
    .options = options,
    .spec_bytes = sizeof(DistilledDit),
    .columns = {"images", "labels"},
    .own_columns = own_columns,
    .configure = configure,
    .objective = flow_objective,
    .sampler = flow_sampler,
    .sampler_reads = SAMPLER_STEPS,
    .sample_defaults = {.cfg = 1, .steps = 3},
};

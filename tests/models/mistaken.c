/* A model with the mistakes that an author makes, chosen by a key; and whose graphs differ with guidance and in
 * validation. */
#include "models/nn.h"

typedef enum {
    MISTAKE_GATHER,
    MISTAKE_SHAPE,
    MISTAKE_NAME,
    MISTAKE_LOSS,
    MISTAKE_COLUMN,
    MISTAKE_PLACES,
    MISTAKE_ABSENT,
    MISTAKE_ENTER
} Mistake;

typedef struct {
    Mistake mistake;
} Mistaken;

static const char *const mistakes[] = {"gather", "shape", "name", "loss", "column", "places", "absent", "enter", NULL};

static const Option options[] = {
    {"mistake", OPTION_CHOICE(Mistaken, mistake, mistakes), .fallback = "gather", .help = "which"},
    {0},
};

static Value objective(Graph *graph, const Model *model, int64_t batch, uint64_t seed)
{
    (void)seed;
    const Mistake mistake = ((const Mistaken *)model->spec)->mistake;
    const Value tokens = patchify(column(graph, model, mistake == MISTAKE_COLUMN ? "masks" : "images", batch), 1);
    const int64_t width = value_extent(tokens, -1);
    if (mistake == MISTAKE_ENTER)
        enter(graph, model_component(model, "teacher"));
    if (mistake == MISTAKE_PLACES)
        parameter(root(graph), "places", shape_tail(value_shape(tokens)), (Init){0});
    const Scope layer = begin_layer(child(root(graph), "blocks"), 0);
    const Value up = linear(child(layer, mistake == MISTAKE_ENTER ? "up" : "up/wide"), tokens,
                            (Linear){.out = 8, .split = SPLIT_OUT});
    /* A norm over all of a row's columns cannot run on a part of them. */
    const Value hidden = normalise(up, (Norm){.kind = NORM_LAYER, .epsilon = 1e-5});
    const Value down = linear(child(layer, mistake == MISTAKE_NAME ? "up/wide" : "down"), hidden,
                              (Linear){.out = width + (mistake == MISTAKE_SHAPE), .split = SPLIT_IN});
    const Value x = add(tokens, down);
    begin_block(layer);
    add_loss(graph, graph->training ? "trained" : "validated", 0, fill(graph, DTYPE_F32, SHAPE(batch), 2));
    return mistake == MISTAKE_LOSS ? x : squared_error(x, mistake == MISTAKE_ABSENT ? (Value){0} : tokens);
}

/* Only guidance reads the vector `null`. */
static void sample(Sampler *sampler, const Model *model)
{
    Graph *graph = sampler_add_phase(sampler, 1);
    const Shape shape = shape_prepend(sampler->batch, model_sample_column(model, &sampler->options).shape);
    Value x = fill(graph, DTYPE_F32, shape, 1);
    if (sampler->options.cfg != 1)
        x = affine(x, parameter(root(graph), "null", SHAPE(shape_width(shape)), (Init){INIT_CONSTANT, 0.5}), (Value){0},
                   (Value){0});
    graph_add_output(graph, PORT_SAMPLES, x);
}

static bool configure(Model *model, Error *error)
{
    if (((const Mistaken *)model->spec)->mistake == MISTAKE_ENTER)
        model_add_component(model, (Component){"teacher", .frozen = true});
    model->traits =
        (ModelTraits){.width = 8, .parts = 8, .parts_name = "its width", .subject = "images", .has_null = true};
    return require_labels(model, OPTION_UNSET, error);
}

const ModelKind mistaken_kind = {
    .name = "mistaken",
    .summary = "a model with a mistake",
    .options = options,
    .spec_bytes = sizeof(Mistaken),
    .columns = {"images", "labels"},
    .configure = configure,
    .objective = objective,
    .sampler = sample,
    .sample_defaults = {.cfg = 1},
};

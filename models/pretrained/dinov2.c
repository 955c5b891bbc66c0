/* DINOv2's sizes, and its network. */
#include "models/pretrained/dinov2.h"

#include "models/pretrained/locate.h"
#include "models/pretrained/parts.h"

/* ---- Its sizes ---- */

static void read_keys(HubConfig *file, void *out)
{
    Dinov2Config *config = out;
    hub_insist_on_kind(file, "model_type", "dinov2", "DINOv2, such as facebook/dinov2-small");
    config->width = hub_size(file, "hidden_size", HUB_REQUIRED);
    config->layers = hub_layers(file, "num_hidden_layers");
    config->heads = hub_size(file, "num_attention_heads", HUB_REQUIRED);
    config->hidden = config->width * hub_size(file, "mlp_ratio", 4);
    config->patch = hub_size(file, "patch_size", 14);
    config->grid = hub_size(file, "image_size", DINOV2_SIDE) / config->patch;
    config->epsilon = hub_real(file, "layer_norm_eps", 1e-6);
    hub_insist(file, "hidden_act", "\"gelu\"");
    hub_insist(file, "num_channels", "3");
    hub_insist(file, "qkv_bias", "true");
    hub_insist(file, "use_swiglu_ffn", "false");
    if (config->width % config->heads != 0)
        hub_refuse(file, "hidden_size", "a multiple of num_attention_heads");
    else if (config->grid == 0 || DINOV2_SIDE % config->patch != 0)
        hub_refuse(file, "patch_size", "a divisor of 224, and at most image_size");
}

/* No tensor tells the heads, but those of every published size are equally wide. */
static bool measure(void *out, const WeightFiles *files, Error *error)
{
    enum { HEAD_WIDTH = 64 };
    Dinov2Config *config = out;
    const Shape positions = stored_shape(files, "embeddings.position_embeddings");
    config->patch = stored_shape(files, "embeddings.patch_embeddings.projection.weight").dim[3];
    config->hidden = stored_shape(files, "encoder.layer.0.mlp.fc1.bias").dim[0];
    config->width = positions.dim[2];
    config->heads = config->width / HEAD_WIDTH;
    config->grid = llround(sqrt((double)int_max(0, positions.dim[1] - 1)));
    config->epsilon = 1e-6;
    config->layers = stored_layers(files, "encoder.layer.", ".layer_scale1.lambda1");
    if (!config->layers || !config->patch || !config->hidden || !config->grid)
        return error_input(
            error, "%s does not hold DINOv2 as transformers names it%s%s; use facebook/dinov2-small, or its like",
            config->weights, files->stored.count ? ", but tensors such as " : "",
            files->stored.count ? files->stored.items[0].name : "");
    return (config->heads > 0 && config->width % HEAD_WIDTH == 0 && DINOV2_SIDE % config->patch == 0) ||
           error_input(error, "%s is of no published size; name its folder, with its config.json", config->weights);
}

bool dinov2_find(Dinov2Config *out, Arena *arena, const char *name, bool needs_weights, Error *error)
{
    static const NetworkFiles files = {"model", "pytorch_model", NULL, read_keys, .measure = measure};
    *out = (Dinov2Config){0};
    return network_find(out, &out->weights, arena, name, &files, needs_weights, error);
}

Component dinov2_component(const char *name, const Dinov2Config *config)
{
    static const char *const unused[] = {"embeddings.mask_token", "classifier.*", NULL};
    return (Component){name,
                       config,
                       .frozen = true,
                       .parts = common_divisor(config->heads, config->hidden),
                       .path = config->weights,
                       .unused = unused,
                       .file_prefix = "dinov2.",
                       .settings = {(double)config->heads, config->epsilon},
                       .may_run_whole = true};
}

/* ---- Resizing, as PyTorch's bicubic interpolation does without antialiasing ---- */

/* One axis becomes `count` long, and its element i reads the place (i + 0.5) * step - 0.5. */
typedef struct {
    int64_t count;
    double step;
} Stretch;

static double cubic(double distance)
{
    const double a = -0.75, x = fabs(distance);
    return x <= 1 ? ((a + 2) * x - (a + 3)) * x * x + 1 : a * (((x - 5) * x + 8) * x - 4);
}

/* [N, H, W] to [N, count, H]: stretches the last axis, and turns it to the middle. */
static Value stretch_and_turn(Value x, Stretch how)
{
    const int64_t planes = value_extent(x, 0), lines = value_extent(x, 1), length = value_extent(x, 2);
    float *weights = ARENA_NEW(x.graph->arena, float, how.count *length);
    for (int64_t i = 0; i < how.count; i++) {
        const double place = ((double)i + 0.5) * how.step - 0.5;
        const int64_t before = (int64_t)floor(place);
        for (int64_t tap = before - 1; tap <= before + 2; tap++)
            weights[i * length + int_min(int_max(tap, 0), length - 1)] += (float)cubic(place - (double)tap);
    }
    x = matrix_product(x, constant(x.graph, DTYPE_F32, SHAPE(how.count, length), weights), (Value){0}, DTYPE_F32);
    return patchify(reshape(x, SHAPE(planes, lines, 1, how.count)), 1);
}

/* Of [B, C, H, W]. */
static Value resize(Value images, Stretch down, Stretch across)
{
    const Shape shape = value_shape(images);
    if (shape.dim[2] == down.count && shape.dim[3] == across.count)
        return images;
    const Value planes = reshape(images, SHAPE(shape.dim[0] * shape.dim[1], shape.dim[2], shape.dim[3]));
    return reshape(stretch_and_turn(stretch_and_turn(planes, across), down),
                   SHAPE(shape.dim[0], shape.dim[1], down.count, across.count));
}

/* ---- The network ---- */

/* From [-1, 1] to ImageNet's means and deviations, once the pixels lie in patches. */
static Value standardise(Value patches)
{
    static const float means[] = {0.485F, 0.456F, 0.406F}, deviations[] = {0.229F, 0.224F, 0.225F};
    const int64_t width = value_extent(patches, -1);
    float *scale = ARENA_NEW(patches.graph->arena, float, 2 * width), *shift = scale + width;
    for (int64_t i = 0; i < width; i++) {
        scale[i] = 0.5F / deviations[3 * i / width];
        shift[i] = (0.5F - means[3 * i / width]) / deviations[3 * i / width];
    }
    return affine(patches, constant(patches.graph, DTYPE_F32, SHAPE(width), scale),
                  constant(patches.graph, DTYPE_F32, SHAPE(width), shift), (Value){0});
}

/* [1, 1 + rows * columns, width]. The tenth is in the code behind the published scores, though not in transformers. */
static Value positions_for(Scope scope, const Dinov2Config *config, int64_t rows, int64_t columns)
{
    const int64_t grid = config->grid;
    const Value table = parameter(scope, "position_embeddings", SHAPE(1, 1 + grid * grid, config->width), (Init){0});
    const Value planes = unpatchify(slice(table, 1, 1, grid * grid), 1, SHAPE(config->width, grid, grid));
    const Value resized = resize(planes, (Stretch){rows, (double)grid / ((double)rows + 0.1)},
                                 (Stretch){columns, (double)grid / ((double)columns + 0.1)});
    return CONCAT(1, slice(table, 1, 0, 1), patchify(resized, 1));
}

static Value embed(Scope scope, const Dinov2Config *config, Value images)
{
    const int64_t batch = value_extent(images, 0), patch = config->patch;
    const Value patches =
        linear(child(scope, "patch_embeddings.projection"), standardise(patchify(as_rgb(images), patch)),
               (Linear){.out = config->width, .bias = true, .filter = SHAPE(3, patch, patch), .wide = true});
    const Value class_token = parameter(scope, "cls_token", SHAPE(1, 1, config->width), (Init){0});
    const Value positions =
        positions_for(scope, config, value_extent(images, 2) / patch, value_extent(images, 3) / patch);
    return add(CONCAT(1, for_each_sample(class_token, batch), patches),
               for_each_sample(reshape(positions, shape_tail(value_shape(positions))), batch));
}

static Value norm(Scope scope, const Dinov2Config *config, Value x)
{
    return layer_norm(scope, x, (Norm){.epsilon = config->epsilon});
}

/* Where only the class token is wanted, the others need go no further than attention. */
static Value block(Scope layer, const Dinov2Config *config, Value x, bool only_class)
{
    const int64_t width = config->width;
    const Scope heads = child(layer, "attention.attention");
    Value h = norm(child(layer, "norm1"), config, x);
    const Value q = project(heads, "query", h, width, SPLIT_OUT), k = project(heads, "key", h, width, SPLIT_OUT);
    h = attention(q, k, project(heads, "value", h, width, SPLIT_OUT), (Attention){.head_width = width / config->heads});
    if (only_class) {
        x = slice(x, 1, 0, 1);
        h = slice(h, 1, 0, 1);
    }
    h = project(layer, "attention.output.dense", h, width, SPLIT_IN);
    x = add_gated(x, vector(layer, "layer_scale1.lambda1", width), h);
    h = project(layer, "mlp.fc1", norm(child(layer, "norm2"), config, x), config->hidden, SPLIT_OUT);
    h = project(layer, "mlp.fc2", activate(ACTIVATION_EXACT_GELU, h, (Value){0}), width, SPLIT_IN);
    return add_gated(x, vector(layer, "layer_scale2.lambda1", width), h);
}

/* The last norm's result stays in fp32. */
static Value tokens_of(const Component *component, Value images, bool only_class)
{
    const Dinov2Config *config = component->spec;
    const Scope top = enter(images.graph, component), last = child(top, "layernorm");
    Value x = embed(child(top, "embeddings"), config, images);
    for (int64_t i = 0; i < config->layers; i++)
        x = block(begin_layer(child(top, "encoder.layer"), i), config, x, only_class && i + 1 == config->layers);
    begin_block(top);
    x = normalise_wide(only_class ? slice(x, 1, 0, 1) : slice(x, 1, 1, value_extent(x, 1) - 1),
                       (Norm){.kind = NORM_LAYER, .epsilon = config->epsilon});
    const Value weight = vector(last, "weight", config->width);
    return affine(x, weight, vector(last, "bias", config->width), (Value){0});
}

Value dinov2_patch_tokens(const Component *component, Value images, int64_t rows, int64_t columns)
{
    const int64_t patch = ((const Dinov2Config *)component->spec)->patch, height = rows * patch,
                  width = columns * patch;
    enter(images.graph, component);
    images = resize(images, (Stretch){height, (double)value_extent(images, 2) / (double)height},
                    (Stretch){width, (double)value_extent(images, 3) / (double)width});
    return tokens_of(component, images, false);
}

void dinov2_features(Sampler *sampler, const Model *model)
{
    (void)model;
    Graph *graph = sampler_add_phase(sampler, 1);
    const Value bytes = input(graph, DINOV2_PICTURES, DTYPE_U8, SHAPE(sampler->batch, 3, DINOV2_SIDE, DINOV2_SIDE));
    const Value tokens = tokens_of(sampler->component, convert(bytes, DTYPE_F32, 2.0 / 255, -1), true);
    graph_add_output(graph, PORT_SAMPLES, reshape(tokens, SHAPE(sampler->batch, value_extent(tokens, -1))));
}

static bool configure(Model *model, Error *error)
{
    (void)error;
    Component encoder = dinov2_component("encoder", model->spec);
    encoder.main = true;
    model_add_component(model, encoder);
    return true;
}

const ModelKind dinov2_kind = {
    .name = "DINOv2", .spec_bytes = sizeof(Dinov2Config), .configure = configure, .sampler = dinov2_features};

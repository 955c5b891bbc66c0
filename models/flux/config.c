/* FLUX's keys, and the config files of its folder. */
#include "models/flux/flux.h"

#include "core/base/integer.h"
#include "core/io/download.h"

#include <inttypes.h>

static const Option options[] = {
    {"path", OPTION_PATH(FluxKeys, path), .fallback = "null",
     .help = "a folder in the diffusers layout; by default $FLUX_MODEL"},
    {0},
};

static bool refuse_training(Model *model, Error *error)
{
    (void)model;
    return error_input(error,
                       "model.kind=flux is for 'ftrain sample' and 'ftrain plan'; it cannot be trained or evaluated");
}

const ModelKind flux_kind = {
    .name = "flux",
    .summary = "FLUX.1, from a prompt; for sampling only",
    .options = options,
    .spec_bytes = sizeof(FluxKeys),
    .configure = refuse_training,
};

/* One file. The first thing wrong with it is kept, so that reading it needs no checks along the way. */
typedef struct {
    const char *path;
    json_t *top;
    bool good;
    Error *error;
} Reader;

enum { REQUIRED = -1, LARGEST = 1 << 20, MOST_LAYERS = 1000 };

static void refuse(Reader *reader, const char *key, const char *wanted)
{
    if (reader->good)
        error_input(reader->error, "%s: '%s' must be %s", reader->path, key, wanted);
    reader->good = false;
}

/* NULL if it is absent or null. */
static json_t *find(const Reader *reader, const char *key)
{
    json_t *value = json_object_get(reader->top, key);
    return json_is_null(value) ? NULL : value;
}

static int64_t whole_of(Reader *reader, const char *key, const json_t *value, int64_t least, int64_t most)
{
    if (json_is_integer(value) && json_integer_value(value) >= least && json_integer_value(value) <= most)
        return json_integer_value(value);
    Label wanted;
    snprintf(wanted.text, sizeof wanted.text, "a whole number from %" PRId64 " to %" PRId64, least, most);
    refuse(reader, key, wanted.text);
    return 1;
}

static int64_t size(Reader *reader, const char *key, int64_t fallback)
{
    return !find(reader, key) && fallback != REQUIRED ? fallback : whole_of(reader, key, find(reader, key), 1, LARGEST);
}

static int64_t layers(Reader *reader, const char *key)
{
    return whole_of(reader, key, find(reader, key), 0, MOST_LAYERS);
}

static double real(Reader *reader, const char *key, double fallback)
{
    if (find(reader, key) && !json_is_number(find(reader, key)))
        refuse(reader, key, "a number");
    return find(reader, key) ? json_number_value(find(reader, key)) : fallback;
}

/* Returns how many there are, or 0 if the key is absent. */
static int64_t sizes(Reader *reader, const char *key, int64_t *out, int64_t most)
{
    const int64_t count = (int64_t)json_array_size(find(reader, key));
    if (find(reader, key) && (count == 0 || count > most))
        refuse(reader, key, "a short list of sizes");
    for (int64_t i = 0; i < int_min(count, most); i++)
        out[i] = whole_of(reader, key, json_array_get(find(reader, key), (size_t)i), 1, LARGEST);
    return int_min(count, most);
}

/* For keys that would ask for another architecture. `wanted` is as JSON. */
static void insist(Reader *reader, const char *key, const char *wanted)
{
    json_t *value = json_loads(wanted, JSON_DECODE_ANY, NULL);
    Label text;
    snprintf(text.text, sizeof text.text, "%s, as it is in FLUX.1", wanted);
    if (find(reader, key) && !json_equal(find(reader, key), value))
        refuse(reader, key, text.text);
    json_decref(value);
}

static void read_clip(Reader *reader, FluxConfig *config)
{
    config->clip.vocab = size(reader, "vocab_size", 49408);
    config->clip.positions = size(reader, "max_position_embeddings", 77);
    config->clip.width = size(reader, "hidden_size", REQUIRED);
    config->clip.layers = layers(reader, "num_hidden_layers");
    config->clip.heads = size(reader, "num_attention_heads", REQUIRED);
    config->clip.hidden = size(reader, "intermediate_size", REQUIRED);
    config->clip.epsilon = real(reader, "layer_norm_eps", 1e-5);
    insist(reader, "hidden_act", "\"quick_gelu\"");
    if (config->clip.width % config->clip.heads != 0 || config->clip.positions < 2)
        refuse(reader, "hidden_size", "a multiple of num_attention_heads, with at least two positions");
}

static void read_t5(Reader *reader, FluxConfig *config)
{
    config->t5.vocab = size(reader, "vocab_size", 32128);
    config->t5.width = size(reader, "d_model", REQUIRED);
    config->t5.layers = layers(reader, "num_layers");
    config->t5.heads = size(reader, "num_heads", REQUIRED);
    config->t5.head_width = size(reader, "d_kv", 64);
    config->t5.hidden = size(reader, "d_ff", REQUIRED);
    config->t5.buckets = size(reader, "relative_attention_num_buckets", 32);
    config->t5.farthest = size(reader, "relative_attention_max_distance", 128);
    config->t5.epsilon = real(reader, "layer_norm_epsilon", 1e-6);
    insist(reader, "feed_forward_proj", "\"gated-gelu\"");
    if (config->t5.buckets < 4 || config->t5.farthest <= config->t5.buckets / 4)
        refuse(reader, "relative_attention_num_buckets",
               "at least 4, and under four times relative_attention_max_distance");
}

static void read_transformer(Reader *reader, FluxConfig *config)
{
    int64_t *axes = config->transformer.axes;
    config->transformer.channels = size(reader, "in_channels", 64);
    config->transformer.doubles = layers(reader, "num_layers");
    config->transformer.singles = layers(reader, "num_single_layers");
    config->transformer.heads = size(reader, "num_attention_heads", REQUIRED);
    config->transformer.head_width = size(reader, "attention_head_dim", REQUIRED);
    config->transformer.text_width = size(reader, "joint_attention_dim", 4096);
    config->transformer.pooled_width = size(reader, "pooled_projection_dim", 768);
    config->transformer.guided = json_is_true(find(reader, "guidance_embeds"));
    if (sizes(reader, "axes_dims_rope", axes, 3) == 0)
        axes[0] = 16, axes[1] = axes[2] = 56;
    if (axes[0] + axes[1] + axes[2] != config->transformer.head_width || (axes[0] | axes[1] | axes[2]) & 1)
        refuse(reader, "axes_dims_rope", "three even sizes that add up to attention_head_dim");
    insist(reader, "patch_size", "1");
    if (size(reader, "out_channels", config->transformer.channels) != config->transformer.channels)
        refuse(reader, "out_channels",
               "equal to in_channels; the variants that fill in or follow a picture are not supported");
}

static void read_vae(Reader *reader, FluxConfig *config)
{
    config->vae.channels = size(reader, "latent_channels", 16);
    config->vae.levels = sizes(reader, "block_out_channels", config->vae.widths, FLUX_MOST_LEVELS);
    config->vae.layers = layers(reader, "layers_per_block");
    config->vae.groups = size(reader, "norm_num_groups", 32);
    config->vae.tile = size(reader, "sample_size", 1024);
    config->vae.scale = real(reader, "scaling_factor", 0.3611);
    config->vae.shift = real(reader, "shift_factor", 0.1159);
    insist(reader, "use_post_quant_conv", "false");
    insist(reader, "mid_block_add_attention", "true");
    insist(reader, "act_fn", "\"silu\"");
    insist(reader, "out_channels", "3");
    bool divides = config->vae.levels > 0;
    for (int64_t i = 0; i < config->vae.levels; i++)
        divides &= config->vae.widths[i] % config->vae.groups == 0;
    if (!divides)
        refuse(reader, "block_out_channels", "a list of multiples of norm_num_groups");
    else if (config->vae.tile % (4 * flux_cell_pixels(config)) != 0 || !(config->vae.scale > 0))
        refuse(reader, "sample_size", "a multiple of four latent cells, with a scaling_factor above 0");
}

static void read_schedule(Reader *reader, FluxConfig *config)
{
    config->schedule.dynamic = json_is_true(find(reader, "use_dynamic_shifting"));
    config->schedule.shift = real(reader, "shift", 1);
    config->schedule.base_shift = real(reader, "base_shift", 0.5);
    config->schedule.max_shift = real(reader, "max_shift", 1.15);
    config->schedule.base_tokens = size(reader, "base_image_seq_len", 256);
    config->schedule.max_tokens = size(reader, "max_image_seq_len", 4096);
    insist(reader, "_class_name", "\"FlowMatchEulerDiscreteScheduler\"");
    insist(reader, "time_shift_type", "\"exponential\"");
    static const char *const unwanted[] = {"invert_sigmas", "stochastic_sampling", "use_beta_sigmas",
                                           "use_exponential_sigmas", "use_karras_sigmas"};
    for (int i = 0; i < COUNT_OF(unwanted); i++)
        insist(reader, unwanted[i], "false");
    insist(reader, "shift_terminal", "null");
    if (config->schedule.max_tokens == config->schedule.base_tokens || !(config->schedule.shift > 0))
        refuse(reader, "max_image_seq_len", "other than base_image_seq_len, with a shift above 0");
}

static bool read_file(FluxConfig *config, const char *path, void (*read)(Reader *, FluxConfig *), Error *error)
{
    if (!path_is_file(path))
        return error_input(error, "%s is missing; FLUX needs the whole folder, in the diffusers layout", path);
    Reader reader = {path, NULL, true, error};
    if (!download_json(&reader.top, path, 0, error))
        return false;
    if (find(&reader, "quantization_config"))
        reader.good = error_input(error, "%s is of a quantised model; use the weights in bf16, fp16 or fp32", path);
    else
        read(&reader, config);
    json_decref(reader.top);
    return reader.good;
}

static bool check_fit(const char *folder, const char *key, int64_t taken, const char *part, int64_t given, Error *error)
{
    return taken == given ||
           error_input(error,
                       "%s: the transformer's %s is %" PRId64 ", but %s gives %" PRId64 "; use the parts of one model",
                       folder, key, taken, part, given);
}

bool flux_read_config(FluxConfig *out, const char *folder, Error *error)
{
    static const struct {
        const char *file;
        void (*read)(Reader *, FluxConfig *);
    } parts[] = {{"transformer/config.json", read_transformer},
                 {"text_encoder/config.json", read_clip},
                 {"text_encoder_2/config.json", read_t5},
                 {"vae/config.json", read_vae},
                 {"scheduler/scheduler_config.json", read_schedule}};
    *out = (FluxConfig){0};
    Arena arena = {0};
    bool good = true;
    for (int i = 0; good && i < COUNT_OF(parts); i++)
        good = read_file(out, path_join(&arena, folder, parts[i].file), parts[i].read, error);
    arena_free(&arena);
    return good &&
           check_fit(folder, "joint_attention_dim", out->transformer.text_width, "text_encoder_2", out->t5.width,
                     error) &&
           check_fit(folder, "pooled_projection_dim", out->transformer.pooled_width, "text_encoder", out->clip.width,
                     error) &&
           check_fit(folder, "in_channels", out->transformer.channels, "the vae", 4 * out->vae.channels, error);
}

/* FLUX's weights and LoRAs in the layouts that people have. Each is written here from the recorded ones, and must draw
 * what diffusers did with those. */
#include "core/base/fp8.h"
#include "core/base/integer.h"
#include "tests/support/flux.h"
#include "tests/support/runs.h"
#include "tests/support/tiny.h"

#include <assert.h>
#include <string.h>

#define DRAW(scratch, ...)                                                                                             \
    FTRAIN(scratch, "sample", "flux", "run={device: cpu, precision: fp32, threads: 1}", AS_RECORDED, "--out",          \
           "a.safetensors", __VA_ARGS__)
#define assert_draws(scratch, wanted, ...)                                                                             \
    (assert_failed(DRAW(scratch, __VA_ARGS__), 0, ""),                                                                 \
     assert_agree(compare_tensors(scratch, "a.safetensors", wanted, 1e-4)))
#define PLAIN "flux/drawn/dev.safetensors"
#define HALF_STRENGTH "flux/trained/half_strength.safetensors"

enum { RANK = 2 };

/* ---- Tensors in memory, all F32 until they are quantised ---- */

typedef LIST(StoredTensor) Tensors;

static void load(Tensors *tensors, Scratch *scratch, const char *name, const char *prefix)
{
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, scratch_path(scratch, name), &error), error);
    for (const StoredTensor *x = file.contents.tensors; x < file.contents.tensors + file.contents.count; x++) {
        float *values = ARENA_NEW(&scratch->arena, float, shape_count(x->shape));
        for (int64_t i = 0; i < shape_count(x->shape); i++)
            values[i] = (float)dtype_get(x->dtype, x->data, i);
        LIST_PUSH(&scratch->arena, *tensors,
                  (StoredTensor){text_format(&scratch->arena, "%s%s", prefix, x->name), DTYPE_F32, x->shape, values});
    }
    safetensors_close(&file);
}

static void save(Scratch *scratch, const char *name, Tensors tensors, const char *key, const char *value)
{
    const Contents contents = {tensors.items, tensors.count, &(Metadatum){key, value}, key != NULL};
    Error error;
    assert_ok(safetensors_save(scratch_path(scratch, name), contents, &error), error);
}

static StoredTensor *find(Tensors tensors, const char *name)
{
    for (int64_t i = 0; i < tensors.count; i++)
        if (text_equal(tensors.items[i].name, name))
            return &tensors.items[i];
    return NULL;
}

static StoredTensor scalar(Arena *arena, const char *name, float value)
{
    return (StoredTensor){name, DTYPE_F32, {0}, arena_copy(arena, &value, sizeof value)};
}

static void multiply_by(StoredTensor *tensor, float factor)
{
    for (int64_t i = 0; i < shape_count(tensor->shape); i++)
        ((float *)tensor->data)[i] *= factor;
}

/* ---- Black Forest Labs' layers ---- */

#define DOUBLE(theirs, ours)                                                                                           \
    {                                                                                                                  \
        "double_blocks.0." theirs, "transformer_blocks.0.", ours                                                       \
    }
#define SINGLE(n, theirs, ours)                                                                                        \
    {                                                                                                                  \
        "single_blocks." #n "." theirs, "single_transformer_blocks." #n ".", ours                                      \
    }
#define SINGLES(n)                                                                                                     \
    SINGLE(n, "linear1", "attn.to_q attn.to_k attn.to_v proj_mlp"), SINGLE(n, "linear2", "proj_out"),                  \
        SINGLE(n, "modulation.lin", "norm.linear"), SINGLE(n, "norm.query_norm", "attn.norm_q"),                       \
        SINGLE(n, "norm.key_norm", "attn.norm_k")
#define EMBEDDER(theirs, ours)                                                                                         \
    {theirs "_in.in_layer", "time_text_embed." ours "_embedder.", "linear_1"},                                         \
    {                                                                                                                  \
        theirs "_in.out_layer", "time_text_embed." ours "_embedder.", "linear_2"                                       \
    }

typedef struct {
    const char *name, *block, *parts;
} Fused;

static const Fused fused_layers[] = {
    DOUBLE("img_attn.qkv", "attn.to_q attn.to_k attn.to_v"),
    DOUBLE("txt_attn.qkv", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"),
    DOUBLE("img_attn.proj", "attn.to_out.0"),
    DOUBLE("txt_attn.proj", "attn.to_add_out"),
    DOUBLE("img_mlp.0", "ff.net.0.proj"),
    DOUBLE("img_mlp.2", "ff.net.2"),
    DOUBLE("txt_mlp.0", "ff_context.net.0.proj"),
    DOUBLE("txt_mlp.2", "ff_context.net.2"),
    DOUBLE("img_mod.lin", "norm1.linear"),
    DOUBLE("txt_mod.lin", "norm1_context.linear"),
    DOUBLE("img_attn.norm.query_norm", "attn.norm_q"),
    DOUBLE("img_attn.norm.key_norm", "attn.norm_k"),
    DOUBLE("txt_attn.norm.query_norm", "attn.norm_added_q"),
    DOUBLE("txt_attn.norm.key_norm", "attn.norm_added_k"),
    SINGLES(0),
    SINGLES(1),
    EMBEDDER("time", "timestep"),
    EMBEDDER("vector", "text"),
    EMBEDDER("guidance", "guidance"),
    {"img_in", "", "x_embedder"},
    {"txt_in", "", "context_embedder"},
    {"final_layer.linear", "", "proj_out"},
    {"final_layer.adaLN_modulation.1", "", "norm_out.linear"},
};

typedef enum { ROWS, ROWS_OF_OUTPUTS, DIAGONAL_OF_OUTPUTS } Stacking;

/* Joins each part's tensor with that ending. It has no data if they have none. */
static StoredTensor stack(Arena *arena, Tensors from, const char *prefix, Fused layer, const char *ending, Stacking how)
{
    Tensors parts = {0};
    int64_t rows = 0;
    for (char *rest = text_copy(arena, layer.parts); rest;) {
        const StoredTensor *part =
            find(from, text_format(arena, "%s%s%s.%s", prefix, layer.block, strsep(&rest, " "), ending));
        if (!part)
            return (StoredTensor){0};
        LIST_PUSH(arena, parts, *part);
        rows += part->shape.dim[0];
    }
    assert(parts.items);
    const Shape first = parts.items[0].shape;
    const int64_t width = shape_count(shape_tail(first)), step = how == DIAGONAL_OF_OUTPUTS ? width : 0;
    const int64_t stride = width + step * (parts.count - 1),
                  turn = how != ROWS && strstr(layer.name, "adaLN") ? rows / 2 : 0;
    float *values = ARENA_NEW(arena, float, rows *stride);
    for (int64_t i = 0, row = turn; i < parts.count; i++)
        for (int64_t own = 0; own < parts.items[i].shape.dim[0]; own++, row++)
            memcpy(values + row % rows * stride + i * step, (const float *)parts.items[i].data + own * width,
                   (size_t)width * sizeof(float));
    return (StoredTensor){NULL, DTYPE_F32, first.rank == 1 ? SHAPE(rows) : SHAPE(rows, stride), values};
}

static Tensors single_file(Scratch *scratch, const char *prefix)
{
    static const char *const endings[] = {"weight", "bias"};
    Tensors split = {0}, fused = {0};
    load(&split, scratch, TRANSFORMER_SHARD(1), "");
    load(&split, scratch, TRANSFORMER_SHARD(2), "");
    for (int i = 0; i < COUNT_OF(fused_layers); i++)
        for (int e = 0; e < COUNT_OF(endings); e++) {
            StoredTensor tensor = stack(&scratch->arena, split, "", fused_layers[i], endings[e], ROWS_OF_OUTPUTS);
            tensor.name = text_format(&scratch->arena, "%s%s.%s", prefix, fused_layers[i].name,
                                      text_ends_with(fused_layers[i].name, "_norm") ? "scale" : endings[e]);
            if (tensor.data)
                LIST_PUSH(&scratch->arena, fused, tensor);
        }
    return fused;
}

/* Returns the matrices in fp8, with scales of that name unless it is NULL; and rounds `wide` to the same values. */
static Tensors quantise(Arena *arena, Tensors wide, const char *scale_name)
{
    const float scale = scale_name ? 0.003F : 1;
    Tensors narrow = {0};
    for (const StoredTensor *x = wide.items; x < wide.items + wide.count; x++) {
        uint8_t *bytes = ARENA_NEW(arena, uint8_t, shape_count(x->shape));
        float *values = (float *)x->data;
        for (int64_t i = 0; x->shape.rank == 2 && i < shape_count(x->shape); i++) {
            bytes[i] = fp8_from_float(values[i] / scale);
            values[i] = fp8_to_float(bytes[i]) * scale;
        }
        LIST_PUSH(arena, narrow, x->shape.rank == 2 ? (StoredTensor){x->name, DTYPE_F8_E4M3, x->shape, bytes} : *x);
        const int layer = (int)(strrchr(x->name, '.') - x->name);
        if (x->shape.rank == 2 && scale_name)
            LIST_PUSH(arena, narrow, scalar(arena, text_format(arena, "%.*s.%s", layer, x->name, scale_name), scale));
    }
    return narrow;
}

/* ---- Weights ---- */

static void single_files_need_only_the_folders_tokenizers(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    save(scratch, "dev.sft", single_file(scratch, ""), NULL, NULL);
    SHELL_OK(scratch, "mv flux/text_encoder/model.safetensors clip && mv flux/text_encoder_2/model.safetensors t5 && "
                      "mv flux/vae/*.safetensors ae && rm -r flux/transformer/diff* flux/scheduler");
    assert_draws(scratch, PLAIN, "model={transformer: dev.sft, clip: clip, t5: t5, vae: ae}");
    remove_path(scratch, "flux/tokenizer_2");
    assert_failed(DRAW(scratch, "model={transformer: dev.sft, clip: clip, t5: t5, vae: ae}"), 2, "hf download");
    assert_failed(DRAW(scratch, "model={transformer: t5, clip: clip, t5: t5, vae: ae}"), 2, "model.transformer",
                  "FLUX.1");
}

static void an_all_in_one_checkpoint_gives_every_network(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    Tensors all = single_file(scratch, "model.diffusion_model.");
    load(&all, scratch, "flux/text_encoder/model.safetensors", "text_encoders.clip_l.transformer.");
    load(&all, scratch, "flux/text_encoder_2/model.safetensors", "text_encoders.t5xxl.transformer.");
    load(&all, scratch, "flux/vae/diffusion_pytorch_model.safetensors", "vae.");
    LIST_PUSH(&scratch->arena, all, scalar(&scratch->arena, "text_encoders.clip_l.logit_scale", 1));
    LIST_PUSH(&scratch->arena, all, scalar(&scratch->arena, "text_encoders.t5xxl.logit_scale", 1));
    save(scratch, "all.safetensors", all, NULL, NULL);
    SHELL_OK(scratch, "rm flux/t*/*.safetensors flux/vae/*.safetensors");
    assert_draws(scratch, PLAIN, "model.transformer=all.safetensors");
    assert_failed(DRAW(scratch, "model.transformer=all.safetensors", "--out", "a.png"), 0, "");
    assert_in_range(levels_apart(scratch, "a.png", "flux/drawn/whole.png"), 0, 1);
}

static void each_kind_of_fp8_file_draws_what_its_values_do(void **state)
{
    static const char *const scale_names[] = {NULL, "scale_weight", "weight_scale"};
    Scratch *scratch = *state;
    copy_flux(scratch);
    Tensors narrow = {0};
    for (int i = 0; i < COUNT_OF(scale_names); i++) {
        const Tensors wide = single_file(scratch, "");
        narrow = quantise(&scratch->arena, wide, scale_names[i]);
        if (i == 1)
            LIST_PUSH(&scratch->arena, narrow, scalar(&scratch->arena, "scaled_fp8", 0));
        save(scratch, "wide.safetensors", wide, NULL, NULL);
        save(scratch, "narrow.safetensors", narrow, i == 2 ? "_quantization_metadata" : NULL,
             "{\"layers\": {\"img_in\": {\"format\": \"float8_e4m3fn\"}}}");
        assert_failed(DRAW(scratch, "model.transformer=wide.safetensors", "--out", "wanted.safetensors"), 0, "");
        assert_draws(scratch, "wanted.safetensors", "model.transformer=narrow.safetensors");
    }
    save(scratch, "narrow.safetensors", narrow, "_quantization_metadata",
         "{\"layers\": {\"img_in\": {\"format\": \"nvfp4\"}}}");
    assert_failed(DRAW(scratch, "model.transformer=narrow.safetensors"), 2, "quantised as nvfp4");
}

static void fp8_storage_rounds_the_weights_a_little(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    assert_failed(DRAW(scratch, "model.storage=fp8"), 0, "");
    assert_agree(compare_tensors(scratch, "a.safetensors", PLAIN, 0.05));
    assert_non_null(compare_tensors(scratch, "a.safetensors", PLAIN, 1e-3));
}

/* ---- LoRAs ---- */

static Tensors recorded_lora(Scratch *scratch)
{
    Tensors lora = {0};
    load(&lora, scratch, TRAINED_LORA, "");
    assert(lora.items);
    return lora;
}

static const char *underscored(Arena *arena, const char *name)
{
    char *copy = text_copy(arena, name);
    for (char *dot = copy; (dot = strchr(dot, '.'));)
        *dot = '_';
    return copy;
}

/* With an alpha that halves it. */
static void add_module(Tensors *lora, Arena *arena, const char *stem, StoredTensor down, StoredTensor up)
{
    down.name = text_format(arena, "%s.lora_down.weight", stem);
    up.name = text_format(arena, "%s.lora_up.weight", stem);
    LIST_PUSH(arena, *lora, down);
    LIST_PUSH(arena, *lora, up);
    LIST_PUSH(arena, *lora, scalar(arena, text_format(arena, "%s.alpha", stem), (float)down.shape.dim[0] / 2));
}

static void add_fused(Tensors *lora, Arena *arena, Tensors peft, Fused layer, const char *stem)
{
    const StoredTensor down = stack(arena, peft, "transformer.", layer, "lora_A.weight", ROWS);
    if (down.data)
        add_module(lora, arena, stem, down,
                   stack(arena, peft, "transformer.", layer, "lora_B.weight", DIAGONAL_OF_OUTPUTS));
}

static const char *at_strength(Scratch *scratch, const char *strength)
{
    return text_format(&scratch->arena, "%s:%s", TRAINED_LORA, strength);
}

static void a_lora_draws_what_diffusers_does_and_several_add_up(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    assert_draws(scratch, HALF_STRENGTH, "--lora", at_strength(scratch, "0.5"));
    assert_draws(scratch, HALF_STRENGTH, "--lora", TRAINED_LORA, "--lora", at_strength(scratch, "-0.5"));
    assert_draws(scratch, PLAIN, "--lora", at_strength(scratch, "0"));
}

static void kohyas_comfyuis_and_onetrainers_layouts_draw_the_same(void **state)
{
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    copy_flux(scratch);
    const Tensors peft = recorded_lora(scratch);
    Tensors layouts[3] = {0};
    for (const Fused *layer = fused_layers; layer < fused_layers + COUNT_OF(fused_layers); layer++) {
        add_fused(&layouts[0], arena, peft, *layer,
                  text_format(arena, "lora_unet_%s", underscored(arena, layer->name)));
        add_fused(&layouts[1], arena, peft, *layer, text_format(arena, "diffusion_model.%s", layer->name));
    }
    /* Each A is followed by its B. */
    for (const StoredTensor *down = peft.items; down < peft.items + peft.count; down += 2) {
        const char *stem =
            text_format(arena, "lora_%.*s", (int)(strstr(down->name, ".lora_A") - down->name), down->name);
        add_module(&layouts[2], arena, underscored(arena, stem), down[0], down[1]);
    }
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        save(scratch, "lora.safetensors", layouts[i], NULL, NULL);
        assert_draws(scratch, HALF_STRENGTH, "--lora", "lora.safetensors");
    }
}

static void xlabs_layout_draws_the_same(void **state)
{
    static const Fused layers[] = {DOUBLE("processor.qkv_lora1", "attn.to_q attn.to_k attn.to_v"),
                                   DOUBLE("processor.qkv_lora2", "attn.add_q_proj attn.add_k_proj attn.add_v_proj"),
                                   DOUBLE("processor.proj_lora1", "attn.to_out.0"),
                                   DOUBLE("processor.proj_lora2", "attn.to_add_out"),
                                   SINGLE(1, "processor.qkv_lora", "attn.to_q attn.to_k attn.to_v"),
                                   SINGLE(1, "processor.proj_lora", "proj_out")};
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    copy_flux(scratch);
    const Tensors peft = recorded_lora(scratch);
    Tensors xlabs = {0}, rest = {0};
    for (int i = 0; i < 2 * COUNT_OF(layers); i++) {
        const bool is_up = i % 2;
        const char *ending = is_up ? "lora_B.weight" : "lora_A.weight";
        StoredTensor tensor =
            stack(arena, peft, "transformer.", layers[i / 2], ending, is_up ? DIAGONAL_OF_OUTPUTS : ROWS);
        tensor.name = text_format(arena, "%s.%s.weight", layers[i / 2].name, is_up ? "up" : "down");
        LIST_PUSH(arena, xlabs, tensor);
    }
    for (const StoredTensor *x = peft.items; x < peft.items + peft.count; x++)
        if (!strstr(x->name, ".transformer_blocks.0.attn.") && !strstr(x->name, "blocks.1.attn.") &&
            !strstr(x->name, "blocks.1.proj_out"))
            LIST_PUSH(arena, rest, *x);
    save(scratch, "xlabs.safetensors", xlabs, NULL, NULL);
    save(scratch, "rest.safetensors", rest, NULL, NULL);
    assert_draws(scratch, HALF_STRENGTH, "--lora", "xlabs.safetensors:0.5", "--lora", "rest.safetensors:0.5");
}

static void an_alpha_in_pefts_config_is_honoured(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    const Tensors peft = recorded_lora(scratch);
    multiply_by(find(peft, "transformer.x_embedder.lora_B.weight"), 0.25F);
    save(scratch, "a.sft", peft, "lora_adapter_metadata",
         "{\"transformer.r\": 2, \"transformer.lora_alpha\": 1, \"transformer.alpha_pattern\": {\"x_embedder\": 4}}");
    assert_draws(scratch, HALF_STRENGTH, "--lora", "a.sft");
    save(scratch, "adapter_model.safetensors", recorded_lora(scratch), NULL, NULL);
    scratch_text(scratch, "adapter_config.json", "{\"r\": 2, \"lora_alpha\": 0.70710678, \"use_rslora\": true}");
    assert_draws(scratch, HALF_STRENGTH, "--lora", "adapter_model.safetensors");
    SHELL_OK(scratch, "cp adapter_model.safetensors renamed.safetensors");
    assert_failed(DRAW(scratch, "--lora", "renamed.safetensors"), 0, "beside renamed.safetensors is not used");
    scratch_text(scratch, "adapter_config.json", "{\"alpha_pattern\": {\"^[^0-9]*\": 1, \".*\\\\d+.*\": 1}}");
    assert_draws(scratch, HALF_STRENGTH, "--lora", ".");
    scratch_text(scratch, "adapter_config.json", "{\"alpha_pattern\": {\"(?!norm).*\": 1}}");
    assert_failed(DRAW(scratch, "--lora", "."), 2, "in its alpha_pattern is not understood");
}

/* It gives back the half that is taken from a layer's weights. */
static void a_lora_for_a_text_encoder_is_applied(void **state)
{
    static const char *const cases[][3] = {
        {"flux/text_encoder/model.safetensors", "text_model.encoder.layers.1.self_attn.v_proj", "lora_te1_"},
        {"flux/text_encoder_2/model.safetensors", "encoder.block.0.layer.0.SelfAttention.v", "lora_te3_"}};
    Scratch *scratch = *state;
    Arena *arena = &scratch->arena;
    for (int i = 0; i < COUNT_OF(cases); i++) {
        copy_flux(scratch);
        Tensors weights = {0}, lora = {0};
        load(&weights, scratch, cases[i][0], "");
        StoredTensor *weight = find(weights, text_format(arena, "%s.weight", cases[i][1]));
        const int64_t width = weight->shape.dim[1];
        float *identity = ARENA_NEW(arena, float, width *width);
        for (int64_t k = 0; k < width; k++)
            identity[k * width + k] = 1;
        add_module(&lora, arena, text_format(arena, "%s%s", cases[i][2], underscored(arena, cases[i][1])),
                   (StoredTensor){NULL, DTYPE_F32, SHAPE(width, width), identity}, *weight);
        save(scratch, "lora.safetensors", lora, NULL, NULL);
        multiply_by(weight, 0.5F);
        save(scratch, cases[i][0], weights, NULL, NULL);
        assert_draws(scratch, PLAIN, "--lora", "lora.safetensors");
    }
}

static void no_lora_is_applied_by_half(void **state)
{
    const struct {
        const char *name, *said;
        Shape shape;
    } changes[] = {
        {"transformer.context_embedder.dora_scale", "1 of its 72 tensors are no A, B or alpha", SHAPE(RANK, 16)},
        {"lora_unet_double_blocks_0_img_mlp_0.lora_down.weight", "matrix; the file is incomplete", SHAPE(RANK, 16)},
        {"transformer.context_embedder.lora_A.weight", "this LoRA is for another model", SHAPE(RANK, 8)},
    };
    Scratch *scratch = *state;
    copy_flux(scratch);
    for (int i = 0; i < COUNT_OF(changes); i++) {
        const Tensors lora = recorded_lora(scratch);
        lora.items[0].name = changes[i].name;
        lora.items[0].shape = changes[i].shape;
        save(scratch, "lora.safetensors", lora, NULL, NULL);
        assert_failed(DRAW(scratch, "--lora", "lora.safetensors"), 2, "lora.safetensors", changes[i].said);
    }
    Tensors lora = recorded_lora(scratch);
    add_module(&lora, &scratch->arena, "lora_unet_double_blocks_7_img_mlp_0", lora.items[0], lora.items[1]);
    save(scratch, "lora.safetensors", lora, NULL, NULL);
    assert_failed(DRAW(scratch, "--lora", "lora.safetensors"), 2, "for another model: 1 of its 37 layers");
    assert_failed(DRAW(scratch, "--lora", at_strength(scratch, "strong")), 2, "is no strength");
    assert_false(scratch_has(scratch, "a.safetensors"));
}

static void the_empty_prompt_is_a_prompt(void **state)
{
    Scratch *scratch = *state;
    copy_flux(scratch);
    static const char *const prompts[][2] = {{"", "empty.safetensors"}, {" ", "space.safetensors"}};
    for (int i = 0; i < COUNT_OF(prompts); i++)
        FTRAIN_OK(scratch, "sample", "flux", "run={device: cpu, threads: 1}", "--size", "16", "--steps", "1",
                  "--prompt", prompts[i][0], "--out", prompts[i][1]);
    assert_agree(compare_tensors(scratch, "empty.safetensors", "space.safetensors", 0));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(single_files_need_only_the_folders_tokenizers),
        SCRATCH_TEST(an_all_in_one_checkpoint_gives_every_network),
        SCRATCH_TEST(each_kind_of_fp8_file_draws_what_its_values_do),
        SCRATCH_TEST(fp8_storage_rounds_the_weights_a_little),
        SCRATCH_TEST(a_lora_draws_what_diffusers_does_and_several_add_up),
        SCRATCH_TEST(kohyas_comfyuis_and_onetrainers_layouts_draw_the_same),
        SCRATCH_TEST(xlabs_layout_draws_the_same),
        SCRATCH_TEST(an_alpha_in_pefts_config_is_honoured),
        SCRATCH_TEST(a_lora_for_a_text_encoder_is_applied),
        SCRATCH_TEST(no_lora_is_applied_by_half),
        SCRATCH_TEST(the_empty_prompt_is_a_prompt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

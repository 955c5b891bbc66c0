/* The option tables of the sections that belong to no model or reader. */
#include "cmd/common/settings.h"

#include "cmd/common/build.h"
#include "cmd/common/run_config.h"
#include "core/config/print.h"
#include "models/models.h"

#include <assert.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Far above any real run, and low enough that their products fit in 64 bits. */
#define MAX_STEPS 1e11
#define MAX_BATCH 16777216
#define MAX_SAMPLER_STEPS 100000

const char *const device_names[] = {"auto", "cpu", "cuda", NULL};
const char *const precision_names[] = {"auto", "fp32", "bf16", NULL};
static const char *const optimizer_names[] = {"adamw", "sgd", "muon", NULL};
static const char *const with_adamw[] = {"adamw", "muon", NULL};
static const char *const group_optimizer_names[] = {"auto", "adamw", "muon", NULL};
static const char *const solver_names[] = {"euler", "heun", NULL};
static const char *const shape_names[] = {"linear", "cosine", NULL};
static const char *const recompute_names[] = {"none", "block", "auto", NULL};

static const Option run_options[] = {
    {"dir", OPTION_PATH(RunSettings, dir), .fallback = "null", .own = true,
     .help = "the run folder; by default runs/ and the config's name. It is never inherited from a base"},
    {"seed", OPTION_INT(RunSettings, seed), .fallback = "0", .help = "for the weights, the shuffle and the noise"},
    {"device", OPTION_CHOICE(RunSettings, hardware.device, device_names), .fallback = "auto",
     .help = "where to compute; auto takes an NVIDIA GPU if one is usable"},
    {"precision", OPTION_CHOICE(RunSettings, hardware.precision, precision_names), .fallback = "auto",
     .help = "of matmuls; auto takes bf16 where the hardware has it"},
    {"tf32", OPTION_BOOL(RunSettings, hardware.tf32), .fallback = "false",
     .help = "lets a GPU's fp32 matmuls use tensor cores, which round the operands to 11 bits"},
    {"threads", OPTION_INT(RunSettings, hardware.threads), .fallback = "auto", .min = 1, .max = 1024,
     .automatic = "auto", .help = "CPU threads for each rank; auto takes its share of the cores that it may use"},
    {"time_limit", OPTION_DURATION(RunSettings, time_limit), .fallback = "0",
     .help = "how long a launch may train before it saves and exits 75; 0 for no limit"},
    {"stall_limit", OPTION_DURATION(RunSettings, stall_limit), .fallback = "15m",
     .help = "how long a rank waits for the others in a step before it ends the job; 0 for ever"},
    {0},
};

static const Option group_options[] = {
    {"match", OPTION_TEXT(GroupSettings, match), .help = "a glob for parameter names, such as \"*.bias\""},
    {"lr", OPTION_REAL(GroupSettings, lr), .fallback = "null", .rival = "lr_scale", .help = "in place of optim.lr"},
    {"lr_scale", OPTION_REAL(GroupSettings, lr_scale), .fallback = "null", .rival = "lr",
     .help = "multiplies optim.lr"},
    {"base_dim", OPTION_INT(GroupSettings, base_dim), .fallback = "null", .min = 1,
     .help = "multiplies the learning rate by base_dim / model.dim, as muP does"},
    {"weight_decay", OPTION_REAL(GroupSettings, weight_decay), .fallback = "null",
     .help = "in place of optim.weight_decay"},
    {"freeze", OPTION_BOOL(GroupSettings, freeze), .fallback = "false", .help = "leaves these parameters as they are"},
    {"optimizer", OPTION_CHOICE(GroupSettings, optimizer, group_optimizer_names), .fallback = "auto",
     .help = "in place of the one that optim.kind gives them; muon takes only matrices"},
    {0},
};

static const Option optim_options[] = {
    {"kind", OPTION_CHOICE(OptimSettings, kind, optimizer_names), .fallback = "adamw",
     .help = "the optimizer, with PyTorch's arithmetic; muon takes the layers' matrices, and leaves the rest to adamw"},
    {"lr", OPTION_REAL(OptimSettings, lr), .fallback = "2.0e-4", .any_kind = true, .help = "the learning rate"},
    {"betas", OPTION_LIST(OptimSettings, betas, .type = TYPE_REAL, .max = 1, .below_max = true), .length = 2,
     .fallback = "[0.9, 0.999]", .kept_among = with_adamw, .help = "adamw: the decay of each of its two moments"},
    {"eps", OPTION_REAL(OptimSettings, eps), .fallback = "1.0e-8", .above_min = true, .kept_among = with_adamw,
     .help = "adamw: added to the denominator"},
    {"weight_decay", OPTION_REAL(OptimSettings, weight_decay), .fallback = "null", .kept_among = with_adamw,
     .help = "by default 0.01 for adamw and muon, and 0 for sgd"},
    {"momentum", OPTION_REAL(OptimSettings, momentum), .fallback = "null", .max = 1,
     .help = "by default 0 for sgd and 0.95 for muon"},
    {"clip", OPTION_REAL(OptimSettings, clip), .fallback = "0", .any_kind = true,
     .help = "the limit on the global gradient norm; 0 for none"},
    {"ema", OPTION_REAL(OptimSettings, ema), .fallback = "0", .max = 1, .below_max = true, .any_kind = true,
     .help = "the decay of an average of the weights, which sampling then uses; 0 for none"},
    {"groups", OPTION_LIST(OptimSettings, groups, .type = TYPE_MAP, .inner = group_options), .fallback = "[]",
     .any_kind = true, .help = "settings for some parameters; each takes the first group that matches its name"},
    {0},
};

static const Option schedule_options[] = {
    {"warmup", OPTION_INT(ScheduleSettings, warmup), .fallback = "0",
     .help = "steps over which the learning rate rises"},
    {"start_factor", OPTION_REAL(ScheduleSettings, start_factor), .fallback = "0",
     .help = "the share of the learning rate that it rises from"},
    {"warmdown", OPTION_INT(ScheduleSettings, warmdown), .fallback = "0", .help = "last steps, over which it falls"},
    {"end_factor", OPTION_REAL(ScheduleSettings, end_factor), .fallback = "0", .help = "the share that it falls to"},
    {"shape", OPTION_CHOICE(ScheduleSettings, shape, shape_names), .fallback = "linear", .help = "of the fall"},
    {0},
};

static const Option train_options[] = {
    {"batch", OPTION_INT(TrainSettings, batch), .fallback = "256", .min = 1, .max = MAX_BATCH,
     .help = "samples in a step, over all ranks"},
    {"micro_batch", OPTION_INT(TrainSettings, micro_batch), .fallback = "auto", .min = 1, .automatic = "auto",
     .help = "the most samples that a rank runs at once; gradients accumulate over the rest"},
    {"steps", OPTION_INT(TrainSettings, steps), .fallback = "1000", .min = 1, .max = MAX_STEPS, .rival = "epochs",
     .help = "the length of the run"},
    {"epochs", OPTION_REAL(TrainSettings, epochs), .fallback = "null", .above_min = true, .max = 1e7, .rival = "steps",
     .help = "in place of steps: passes over the data, rounded up to whole steps"},
    {"init", OPTION_PATH(TrainSettings, init), .fallback = "null",
     .help = "weights for step 0: a safetensors or torch.save file, a folder of those, a run or a checkpoint"},
    {"init_key", OPTION_TEXT(TrainSettings, init_key), .fallback = "null",
     .help = "the key or prefix that holds them, such as ema, where several fit"},
    {"init_skip", OPTION_LIST(TrainSettings, init_skip, .type = TYPE_TEXT), .fallback = "[]",
     .help = "globs for parameters that start fresh in spite of init"},
    {"recompute", OPTION_CHOICE(TrainSettings, recompute, recompute_names), .fallback = "auto",
     .help = "activation checkpointing, by block; auto does only as much as memory requires"},
    {0},
};

static const Option lora_options[] = {
    {"rank", OPTION_INT(LoraSettings, rank), .fallback = "0", .max = 4096,
     .help = "of the two matrices that are added to each target; 0 trains the weights themselves"},
    {"alpha", OPTION_REAL(LoraSettings, alpha), .fallback = "auto", .above_min = true, .max = 1e6, .automatic = "auto",
     .help = "their product is multiplied by alpha / rank; auto is the rank"},
    {"targets", OPTION_LIST(LoraSettings, targets, .type = TYPE_TEXT), .fallback = "auto",
     .help = "globs for linear layers, such as \"*.attn.to_q\"; auto is the attention and the MLP of every layer"},
    {"init", OPTION_PATH(LoraSettings, init), .fallback = "null", .help = "a LoRA file to start from"},
    {0},
};

static const Option validate_options[] = {
    {"every", OPTION_INT(ValidateSettings, every), .fallback = "0",
     .help = "steps between passes over the validation set, with one more at the last step; 0 for none"},
    {0},
};

static const Option align_options[] = {
    {"encoder", OPTION_PATH(AlignSettings, encoder), .fallback = "null",
     .help = "a DINOv2, such as facebook/dinov2-base, whose features a layer of dit learns to predict; null for none"},
    {"layer", OPTION_INT(AlignSettings, layer), .fallback = "8", .min = 1, .help = "that layer, counted from 1"},
    {"weight", OPTION_REAL(AlignSettings, weight), .fallback = "0.5", .help = "of minus the mean cosine, in the loss"},
    {0},
};

static const Option score_options[] = {
    {"every", OPTION_INT(ScoreSettings, every), .fallback = "0",
     .help = "steps between scores during training, with one more at the last step; 0 for none"},
    {"count", OPTION_INT(ScoreSettings, count), .fallback = "null", .min = 6, .max = 1e9,
     .help = "how many samples; by default all files, or of a run as many as the reference has, up to 50,000"},
    {"reference_count", OPTION_INT(ScoreSettings, reference_count), .fallback = "null", .min = 6, .max = 1e9,
     .help = "how many of the reference's pictures, drawn evenly; by default all"},
    {"encoder", OPTION_PATH(ScoreSettings, encoder), .fallback = "facebook/dinov2-large",
     .help = "a DINOv2: a folder, a file, or a name in Hugging Face's cache"},
    {0},
};

static const Option checkpoint_options[] = {
    {"every", OPTION_INTERVAL(CheckpointSettings, every), .fallback = "1000",
     .help = "how often to save; with 0, only at the last step, which is always saved"},
    {"keep", OPTION_INT(CheckpointSettings, retention.keep), .fallback = "3", .min = 1, .automatic = "all",
     .help = "how many of the newest to keep; one at which a run finished is never deleted"},
    {"keep_every", OPTION_INT(CheckpointSettings, retention.keep_every), .fallback = "10000",
     .help = "checkpoints at multiples of this step are never deleted; 0 for none"},
    {"overlap", OPTION_BOOL(CheckpointSettings, overlap), .fallback = "true",
     .help = "trains on while a copy of the state is written, if the host has the memory for it"},
    {0},
};

// clang-format off
#define SOLVER_OPTIONS(Struct)                                                                                         \
    {"solver", OPTION_CHOICE(Struct, solver.kind, solver_names), .fallback = "euler",                                  \
     .help = "heun is of second order, and calls the network twice in each step but the last"},                        \
    {"shift", OPTION_REAL(Struct, solver.shift), .fallback = "null", .min = 0.001, .max = 1000,                        \
     .help = "above 1, more of the steps are in heavy noise; the default is the model's"},                             \
    {"cfg_interval", OPTION_LIST(Struct, solver.cfg_interval, .type = TYPE_REAL, .max = 1), .length = 2,               \
     .fallback = "[0, 1]", .help = "the least and the greatest share of noise at which to guide, as in 0.1,0.7"},     \
    {"guide", OPTION_PATH(Struct, solver.guide), .fallback = "null",                                                   \
     .help = "a weaker run or checkpoint to guide away from, in place of the null condition (autoguidance)"},          \
    {"image", OPTION_PATH(Struct, solver.image), .fallback = "null", .help = "a picture to start from"},               \
    {"strength", OPTION_REAL(Struct, solver.strength), .fallback = "1", .max = 1,                                      \
     .help = "the share of noise that this picture is given; 1 leaves nothing of it"},                                 \
    {"mask", OPTION_PATH(Struct, solver.mask), .fallback = "null",                                                     \
     .help = "for inpainting that picture: white is drawn afresh, and black is kept"}
// clang-format on

static const Option preview_sampler_options[] = {
    {"cfg", OPTION_REAL(PreviewSampler, cfg), .fallback = "1",
     .help = "the scale of classifier-free guidance; 1 for none"},
    {"steps", OPTION_INT(PreviewSampler, steps), .fallback = "30", .min = 1, .max = MAX_SAMPLER_STEPS,
     .help = "sampler steps"},
    SOLVER_OPTIONS(PreviewSampler),
    {0},
};

static const Option preview_options[] = {
    {"every", OPTION_INT(PreviewSettings, every), .fallback = "100",
     .help = "steps between previews, with one more at the last step; 0 for none"},
    {"count", OPTION_INT(PreviewSettings, count), .fallback = "16", .min = 1, .max = 1024,
     .help = "pictures from each sampler"},
    {"samplers", OPTION_LIST(PreviewSettings, samplers, .type = TYPE_MAP, .inner = preview_sampler_options),
     .fallback = "[{cfg: 1, steps: 30}, {cfg: 3, steps: 30}]",
     .help = "a group of rows each; the default loses its guided one if the model has no null condition"},
    {"prompts", OPTION_LIST(PreviewSettings, prompts, .type = TYPE_TEXT, .may_be_empty = true), .fallback = "[]",
     .help = "for a model that reads text: each is drawn at least once; by default they are captions of the data"},
    {0},
};

static const Option sample_options[] = {
    {"count", OPTION_INT(SampleSettings, count), .fallback = "16", .min = 1, .max = 1e9,
     .help = "how many samples; for a published model the default is 1"},
    {"first", OPTION_INT(SampleSettings, first), .fallback = "0", .max = 1e15,
     .help = "the number of the first; a sample depends only on the seed and its number"},
    {"batch", OPTION_INT(SampleSettings, batch), .fallback = "auto", .min = 1, .max = MAX_BATCH, .automatic = "auto",
     .help = "the most samples that a rank runs at once"},
    {"seed", OPTION_INT(SampleSettings, seed), .fallback = "0",
     .help = "for the noise, and the choice of attributes; for FLUX the default is 42"},
    {"steps", OPTION_INT(SampleSettings, steps), .fallback = "null", .min = 1, .max = MAX_SAMPLER_STEPS,
     .help = "sampler steps; the default is the model's"},
    {"cfg", OPTION_REAL(SampleSettings, cfg), .fallback = "null",
     .help = "the scale of classifier-free guidance, 1 for none; the default is the model's"},
    SOLVER_OPTIONS(SampleSettings),
    {"temperature", OPTION_REAL(SampleSettings, temperature), .fallback = "null", .max = 1000,
     .help = "divides the tokens' logits, and 0 picks the likeliest; the default is the model's"},
    {"top_k", OPTION_INT(SampleSettings, top_k), .fallback = "null", .max = 1e9,
     .help = "draws each token from the likeliest so many, 0 for all; the default is the model's"},
    {"class", OPTION_LIST(SampleSettings, classes, .type = TYPE_TEXT), .fallback = "[]",
     .help = "classes to cycle through, by number or name, as in 3,7; by default all"},
    {"attrs", OPTION_LIST(SampleSettings, attributes, .type = TYPE_TEXT), .fallback = "[]",
     .help = "attributes to switch on or off in real rows, as in Smiling,-Male"},
    {"skip_last", OPTION_INT(SampleSettings, skip_last), .fallback = "0", .help = "leaves out this many last steps"},
    {"trajectory", OPTION_BOOL(SampleSettings, trajectory), .fallback = "false",
     .help = "also writes every step's state; needs .safetensors output"},
    {"ema", OPTION_BOOL(SampleSettings, ema), .fallback = "true", .help = "uses the EMA weights, where there are any"},
    {"prompt", OPTION_TEXT(SampleSettings, prompt), .fallback = "null", .rival = "prompts", .may_be_empty = true,
     .help = "what to draw, for a model that reads text"},
    {"prompts", OPTION_PATH(SampleSettings, prompts), .fallback = "null", .rival = "prompt",
     .help = "a file with a prompt on each line; count is then for each"},
    {"size", OPTION_TEXT(SampleSettings, size), .fallback = "null",
     .help = "pixels, as N or WxH, for a model that draws any size; for FLUX 1024 by default, in multiples of 16"},
    {"guidance", OPTION_REAL(SampleSettings, guidance), .fallback = "null", .max = 1000,
     .help = "how closely a model with distilled guidance follows the prompt; for FLUX.1-dev 3.5 by default"},
    {"text_length", OPTION_INT(SampleSettings, text_length), .fallback = "null", .min = 1, .max = 4096,
     .help = "T5's tokens, padding included, which changes the picture; by default that of training, or for FLUX as "
             "published 256"},
    {"tiled", OPTION_BOOL(SampleSettings, tiled), .fallback = "false",
     .help = "decodes a large picture in tiles, in less memory"},
    {"warmup", OPTION_INT(SampleSettings, warmup), .fallback = "0", .max = MAX_SAMPLER_STEPS,
     .help = "steps to run and throw away before those that are timed"},
    {"lora", OPTION_LIST(SampleSettings, loras, .type = TYPE_PATH), .fallback = "[]",
     .help = "LoRA files to add to the model, each as FILE or FILE:STRENGTH"},
    {"inputs", OPTION_PATH(SampleSettings, inputs), .fallback = "null",
     .help = "a safetensors file with a row of noise, of conditions, or of both, for each sample"},
    {"out", OPTION_PATH(SampleSettings, out), .fallback = "null",
     .help =
         "a grid (.png, .jpg), a folder of pictures (ending in /), an array of them (.npz) or tensors (.safetensors)"},
    {"force", OPTION_BOOL(SampleSettings, force), .fallback = "false",
     .help = "replaces pictures in the out folder, and files that are not earlier samples"},
    {0},
};

static const Option wandb_options[] = {
    {"project", OPTION_TEXT(WandbSettings, project), .help = "the project that the run belongs to"},
    {"name", OPTION_TEXT(WandbSettings, name), .fallback = "null", .help = "by default that of the run folder"},
    {"entity", OPTION_TEXT(WandbSettings, entity), .fallback = "null", .help = "the user or team; by default your own"},
    {"group", OPTION_TEXT(WandbSettings, group), .fallback = "null", .help = "a name for runs that belong together"},
    {"tags", OPTION_LIST(WandbSettings, tags, .type = TYPE_TEXT), .fallback = "[]", .help = "words to filter runs by"},
    {"python", OPTION_PATH(WandbSettings, python), .fallback = "python3", .help = "a Python with the wandb package"},
    {0},
};

static const Option log_options[] = {
    {"tensorboard", OPTION_BOOL(LogSettings, tensorboard), .fallback = "false",
     .help = "writes metrics and previews to tensorboard/ in the run folder"},
    {"wandb", OPTION_MAP(LogSettings, wandb, wandb_options), .fallback = "null",
     .help = "sends the config, metrics and previews to Weights & Biases"},
    {"trace_steps", OPTION_INT(LogSettings, trace_steps), .fallback = "0", .max = 1000,
     .help = "times every op in so many steps at the start of a launch, for traces/ in the run folder; 0 for none"},
    {0},
};

static SectionKind model_kind(unsigned index)
{
    const ModelKind *kind = model_kinds[index];
    return kind ? (SectionKind){kind->name, kind->summary, kind->options, kind->spec_bytes} : (SectionKind){0};
}

static unsigned open_keys(const void *parallel)
{
    return ((const Parallel *)parallel)->open;
}

const Section settings_sections[] = {
    {"run", offsetof(Settings, run), run_options, .help = "where and on what"},
    {"model", offsetof(Settings, model), .kinds = model_kind, .help = "what is trained; its shapes come from the data"},
    {"lora", offsetof(Settings, lora), lora_options, .help = "training a low-rank adapter on frozen weights"},
    {"data", offsetof(Settings, data), data_options, .help = "what it is trained on"},
    {"align", offsetof(Settings, align), align_options, .help = "representation alignment (REPA)"},
    {"optim", offsetof(Settings, optim), optim_options, .help = "how the weights are updated"},
    {"schedule", offsetof(Settings, schedule), schedule_options,
     .help = "how every learning rate changes over the run"},
    {"train", offsetof(Settings, train), train_options, .help = "the steps, and where they start"},
    {"parallel", offsetof(Settings, parallel), parallel_options,
     .help = "how the work is spread over the ranks of a launch", .unset = open_keys},
    {"validate", offsetof(Settings, validate), validate_options, .help = "the loss on data that is not trained on"},
    {"score", offsetof(Settings, score), score_options,
     .help = "how near samples come to the data; they are drawn as 'sample' says"},
    {"checkpoint", offsetof(Settings, checkpoint), checkpoint_options, .help = "saving"},
    {"preview", offsetof(Settings, preview), preview_options, .help = "pictures drawn during training"},
    {"sample", offsetof(Settings, sample), sample_options, .help = "what 'ftrain sample' does; each key has a flag"},
    {"log", offsetof(Settings, log), log_options, .help = "ways to watch a run, besides metrics.jsonl and report.html"},
    {0},
};

const Option *settings_option(const char *key)
{
    const char *dot = strchr(key, '.');
    const Option *option = NULL;
    for (const Section *section = settings_sections; !option && section->name; section++)
        if (text_starts_with(key, section->name) && key + strlen(section->name) == dot)
            option = options_find(section->options, dot + 1);
    assert(option);
    return option;
}

/* For a config that is not there: one of a like name, beside it or among the examples. */
static const char *suggest_config(Arena *arena, const char *path)
{
    const char *name = path_name(path), *ending = strchr(name, '.') ? "" : ".yaml";
    const char *nearest = path_nearest(arena, text_format(arena, "%s%s", path, ending)),
               *examples = build_configs(arena);
    if (!nearest && examples)
        nearest = path_nearest(arena, text_format(arena, "%s/%s%s", examples, name, ending));
    return nearest && path_is_file(nearest) ? text_format(arena, "; did you mean %s?", nearest) : "";
}

bool settings_open(Config *out, Arena *arena, const char *path, Error *error)
{
    *out = (Config){.arena = arena, .sections = settings_sections};
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return error_input(error, "cannot read %s: %s%s", path, strerror(ENOENT), suggest_config(arena, path));
    if (text_ends_with(path, ".safetensors"))
        return error_input(error, "%s holds tensors, and is no config; a config names it in data.path or train.init",
                           path);
    return config_load(out, path, error);
}

bool optim_has_muon(const OptimSettings *optim)
{
    for (int64_t i = 0; i < optim->groups.count; i++)
        if (optim->groups.items[i].optimizer == GROUP_OPTIMIZER_MUON)
            return true;
    return optim->kind == OPTIMIZER_MUON;
}

bool settings_read(Settings *out, Config config, const Invocation *call, Error *error)
{
    *out = (Settings){0};
    for (int64_t i = 0; call && i < call->overrides.count; i++)
        config_apply(&config, call->overrides.items[i]);
    if (!config_read(&config, out, error))
        return false;
    if (call && call->command)
        config_warn_of_resets(&config, out);
    const Branch *parallel = tree_find(config.tree, "parallel");
    for (int key = 0; key < LAYOUT_KEYS && out->parallel.automatic; key++)
        out->parallel.open |= (unsigned)!tree_find(parallel->value, parallel_options[key].key) << key;
    out->data.columns = model_kinds[out->model.kind]->columns;
    out->data.own_columns = model_kinds[out->model.kind]->own_columns;
    if (out->optim.weight_decay == OPTION_UNSET)
        out->optim.weight_decay = out->optim.kind == OPTIMIZER_SGD ? 0 : 0.01;
    if (out->optim.momentum == OPTION_UNSET)
        out->optim.momentum = optim_has_muon(&out->optim) ? 0.95 : 0;
    return true;
}

void settings_set(Config *config, const char *key, const char *text, const char *source)
{
    config_apply(config, layer_of(config->arena, key, tree_scalar(config->arena, text), (Origin){.source = source}));
}

static const char *default_run_folder(Arena *arena, const char *path)
{
    const char *name = path_name(path), *dot = strrchr(name, '.');
    return text_format(arena, "runs/%.*s", (int)(dot && dot > name ? (size_t)(dot - name) : strlen(name)), name);
}

bool settings_load(Settings *out, Arena *arena, const char *path, const Invocation *call, Error *error)
{
    Config config;
    if (!settings_open(&config, arena, path, error) || !settings_read(out, config, call, error))
        return false;
    if (!out->run.dir)
        out->run.dir = default_run_folder(arena, path);
    const bool is_open = call && !invocation_sets(call, "run", "dir");
    const char *home = is_open ? run_config_folder(arena, path) : NULL;
    if (home && !path_same(home, out->run.dir)) {
        note("%s lies in a run folder, so run.dir is %s, and not %s as it says; an override may name any\n", path, home,
             out->run.dir);
        out->run.dir = home;
    }
    return true;
}

static const char *add_change(Arena *arena, const char *lines, const Difference *change)
{
    return text_format(arena, "%s\n    %s: %.200s -> %.200s", lines, change->key, change->before, change->after);
}

const char *settings_changes(Arena *arena, const Settings *before, const Settings *after, const char *const *prefixes)
{
    const Differences all = config_differences(arena, settings_sections, before, after);
    const char *lines = "";
    for (int64_t i = 0; i < all.count; i++)
        for (const char *const *prefix = prefixes; *prefix; prefix++)
            if (text_starts_with(all.items[i].key, *prefix))
                lines = add_change(arena, lines, &all.items[i]);
    return lines;
}

static bool names_frozen_file(Arena *arena, const Difference *change, const FrozenList *frozen)
{
    for (int64_t i = 0; i < frozen->count; i++)
        if (frozen->items[i].path && text_equal(change->before, tree_quote(arena, frozen->items[i].path)))
            return !text_equal(change->after, "null");
    return false;
}

static bool changes_model(Arena *arena, const Difference *change, const ModelKind *kind, const FrozenList *frozen)
{
    if (text_starts_with(change->key, "lora."))
        return !text_equal(change->key, "lora.init");
    if (!text_starts_with(change->key, "model."))
        return false;
    const Option *option = options_find(kind->options, change->key + strlen("model."));
    /* A published model has all its parts whatever its keys say. In another, a null may take one away. */
    const bool keeps_parts =
        kind->pretrained || !(text_equal(change->before, "null") || text_equal(change->after, "null"));
    return !(option && option->incidental && keeps_parts) && !names_frozen_file(arena, change, frozen);
}

const char *settings_model_changes(Arena *arena, const Settings *before, const Settings *after,
                                   const Checkpoint *checkpoint)
{
    const Differences all = config_differences(arena, settings_sections, before, after);
    const char *lines = "";
    for (int64_t i = 0; i < all.count; i++)
        if (changes_model(arena, &all.items[i], model_kinds[before->model.kind], &checkpoint->frozen) ||
            (text_equal(all.items[i].key, "align.encoder") && !before->align.encoder != !after->align.encoder))
            lines = add_change(arena, lines, &all.items[i]);
    return lines;
}

bool settings_open_model(Model *out, Arena *arena, const Settings *settings, const Schema *data, Error *error)
{
    const ModelKind *kind = model_kinds[settings->model.kind];
    if (!kind->objective)
        return error_input(error,
                           "model.kind=%s is for 'ftrain sample' and 'ftrain plan'; it cannot be trained or evaluated",
                           kind->name);
    return model_open(out, arena, kind, settings->model.values, data, error);
}

/* Every section of a config, as one struct. The keys are documented in settings.c, or with the model or the data. */
#pragma once

#include "cmd/common/command.h"
#include "core/io/checkpoint_save.h"
#include "data/dataset.h"
#include "parallel/engine/engine.h"

typedef struct {
    const char *dir;
    int64_t seed;
    Hardware hardware;
    double time_limit, stall_limit; /* seconds, or 0 */
} RunSettings;

typedef enum { GROUP_OPTIMIZER_AUTO, GROUP_OPTIMIZER_ADAMW, GROUP_OPTIMIZER_MUON } GroupOptimizer;

typedef struct {
    const char *match;
    double lr, lr_scale, weight_decay; /* or OPTION_UNSET, as is `base_dim` */
    int64_t base_dim;
    bool freeze;
    GroupOptimizer optimizer;
} GroupSettings;

typedef struct {
    OptimizerKind kind;
    double lr, eps, weight_decay, momentum, clip, ema;
    LIST(double) betas;
    LIST(GroupSettings) groups;
} OptimSettings;

/* Whether the kind, or any group, asks for Muon. */
bool optim_has_muon(const OptimSettings *optim);

typedef enum { WARMDOWN_LINEAR, WARMDOWN_COSINE } WarmdownShape;

typedef struct {
    int64_t warmup, warmdown;
    double start_factor, end_factor;
    WarmdownShape shape;
} ScheduleSettings;

typedef enum { RECOMPUTE_CHOICE_NONE, RECOMPUTE_CHOICE_BLOCK, RECOMPUTE_CHOICE_AUTO } RecomputeChoice;

typedef struct {
    int64_t batch, micro_batch;
    int64_t steps; /* one of these two is OPTION_UNSET */
    double epochs;
    const char *init, *init_key;
    NameList init_skip;
    RecomputeChoice recompute;
} TrainSettings;

typedef struct {
    int64_t rank; /* 0 trains the weights themselves */
    double alpha; /* or OPTION_AUTO */
    NameList targets;
    const char *init;
} LoraSettings;

typedef struct {
    int64_t every;
} ValidateSettings;

typedef struct {
    const char *encoder; /* NULL if nothing is aligned */
    int64_t layer;
    double weight;
} AlignSettings;

typedef struct {
    int64_t every;
    int64_t count, reference_count; /* or OPTION_UNSET */
    const char *encoder;
} ScoreSettings;

typedef struct {
    Interval every;
    Retention retention;
    bool overlap;
} CheckpointSettings;

typedef enum { SOLVER_EULER, SOLVER_HEUN } SolverKind;

/* The keys for flow models that `sample` and each of `preview.samplers` have. */
typedef struct {
    SolverKind kind;
    double shift, strength; /* the first may be OPTION_UNSET */
    LIST(double) cfg_interval;
    const char *guide, *image, *mask;
} SolverSettings;

typedef struct {
    double cfg;
    int64_t steps;
    SolverSettings solver;
} PreviewSampler;

typedef struct {
    int64_t every, count;
    LIST(PreviewSampler) samplers;
    NameList prompts;
} PreviewSettings;

typedef struct {
    int64_t count, first, batch, seed, skip_last;
    int64_t steps, top_k; /* or OPTION_UNSET, as are the next two */
    double cfg, temperature;
    SolverSettings solver;
    NameList classes, attributes, loras;
    bool trajectory, ema, force;
    const char *inputs, *out;
    /* For a model that draws from prompts. Numbers may be OPTION_UNSET. */
    const char *prompt, *prompts, *size;
    double guidance;
    int64_t text_length, warmup;
    bool tiled;
} SampleSettings;

typedef struct {
    const char *project; /* NULL if W&B is off */
    const char *name, *entity, *group, *python;
    NameList tags;
} WandbSettings;

typedef struct {
    bool tensorboard;
    WandbSettings wandb;
    int64_t trace_steps;
} LogSettings;

typedef struct {
    RunSettings run;
    KindValues model; /* the kind is an index into model_kinds */
    LoraSettings lora;
    DataOptions data;
    AlignSettings align;
    OptimSettings optim;
    ScheduleSettings schedule;
    TrainSettings train;
    Parallel parallel;
    ValidateSettings validate;
    ScoreSettings score;
    CheckpointSettings checkpoint;
    PreviewSettings preview;
    SampleSettings sample;
    LogSettings log;
} Settings;

extern const Section settings_sections[];
/* By DeviceChoice and by PrecisionChoice. */
extern const char *const device_names[], *const precision_names[];

/* The row of a key such as "sample.count", which must exist outside `model`. */
const Option *settings_option(const char *key);

/* Starts a config from a file and its bases. */
bool settings_open(Config *out, Arena *arena, const char *path, Error *error);
/* Applies the overrides of `call`, which may be NULL, and reads the result. */
bool settings_read(Settings *out, Config config, const Invocation *call, Error *error);
/* Sets a key, over what the config has so far. `source` names the setting's origin in messages. */
void settings_set(Config *config, const char *key, const char *text, const char *source);
/* Opens and reads. Where the file gives no run.dir, it is runs/ and the file's name. A run folder's own config stands
 * for that folder, wherever it has been copied or moved, unless the call gives a run.dir. */
bool settings_load(Settings *out, Arena *arena, const char *path, const Invocation *call, Error *error);

/* Lists the keys that differ and start with one of the `prefixes`, a line each: "\n    optim.lr: 0.1 -> 0.2".
 * `prefixes` ends with NULL. Gives "" if there are none. */
const char *settings_changes(Arena *arena, const Settings *before, const Settings *after, const char *const *prefixes);
/* The same for the keys under `model` and those that shape a LoRA, but for one that named frozen weights. Those may
 * move, since the checkpoint has their checksum. Whether there is an align.encoder counts too, since the projector
 * comes with it. */
const char *settings_model_changes(Arena *arena, const Settings *before, const Settings *after,
                                   const Checkpoint *checkpoint);
/* Refuses one that cannot be trained. */
bool settings_open_model(Model *out, Arena *arena, const Settings *settings, const Schema *data, Error *error);

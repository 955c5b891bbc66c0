/* ftrain train: checks all that can be checked, only then touches the run folder, and runs the loop. */
#include "cmd/common/agreement.h"
#include "cmd/common/contradictions.h"
#include "cmd/common/guides.h"
#include "cmd/common/idle.h"
#include "cmd/common/init.h"
#include "cmd/common/loras.h"
#include "cmd/common/prepare.h"
#include "cmd/common/pretrained.h"
#include "cmd/common/process.h"
#include "cmd/common/request.h"
#include "cmd/train/health.h"
#include "cmd/train/save.h"
#include "cmd/train/trainer.h"
#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/print.h"
#include "core/io/weights.h"
#include "models/models.h"

#include <inttypes.h>

/* Enough for samples to vary as the data does, and little beside the weights. */
enum { MOST_KEPT_ROWS = 1024 };

static bool read_settings(Trainer *trainer, const Invocation *call, Error *error)
{
    const char *path = call->operand, *inside = path_join(trainer->arena, path, CONFIG_FILE);
    if (path_is_file(inside))
        return error_input(error, "%s is a folder, and train takes a config; did you mean %s?", path, inside);
    if (!settings_load(&trainer->settings, trainer->arena, path, call, error) ||
        !agree_on_settings(trainer->world, &trainer->settings, error))
        return false;
    const ModelKind *kind = model_kinds[trainer->settings.model.kind];
    if (!kind->objective)
        return error_input(error, "model.kind=%s cannot be trained; 'ftrain sample' draws from it", kind->name);
    return networks_find(&trainer->networks, trainer->arena, &trainer->settings,
                         networks_for_training(&trainer->settings), error);
}

static const char *starting_weights(const Trainer *trainer)
{
    return trainer->start.folder ? path_join(trainer->arena, trainer->start.folder, WEIGHTS_FILE) : NULL;
}

static bool find_start(Trainer *trainer, const Invocation *call, Error *error)
{
    return run_folder_open(&trainer->folder, trainer->arena, trainer->settings.run.dir, world_is_root(trainer->world),
                           error) &&
           start_find(&trainer->start, call, &trainer->settings, &trainer->folder, error) &&
           agree_on_weights(trainer->world, starting_weights(trainer), error);
}

static bool open_data(Trainer *trainer, Error *error)
{
    const Checkpoint *start = &trainer->start.checkpoint;
    trainer->settings.data.first_rules = start->first_rules;
    if (!networks_check_early(&trainer->networks, trainer->arena, &trainer->settings.data, trainer->world, error) ||
        !prepare_data(&trainer->dataset, trainer->settings.data, DATA_TRAIN, trainer->world, error) ||
        !agree_on_data(trainer->world, "the data", trainer->dataset, error) ||
        !networks_check_data(&trainer->networks, &trainer->settings.data, trainer->dataset, error) ||
        !start_check_data(trainer->arena, &trainer->start, &trainer->settings.data, trainer->dataset, error))
        return false;
    warn_of_small_buckets(trainer->dataset, trainer->settings.train.batch);
    trainer->epoch_samples = dataset_epoch_samples(trainer->dataset, trainer->settings.train.batch);
    trainer->now = (Checkpoint){.step = start->step,
                                .samples_seen = start->samples_seen,
                                .first_rules = start->first_rules,
                                .fingerprint = dataset_fingerprint(trainer->dataset),
                                .rows = dataset_total_rows(trainer->dataset),
                                .later_shapes = dataset_later_shapes(trainer->arena, trainer->dataset),
                                .health = start->health};
    trainer->last_step = start_last_step(&trainer->start, &trainer->settings.train, trainer->epoch_samples);
    return true;
}

/* What a checkpoint keeps of the data, once its classes and attributes have their numbers. */
static bool record_data(Trainer *trainer, Error *error)
{
    trainer->now.data = *dataset_schema(trainer->dataset);
    const Schema cond = schema_select(&trainer->now.data, (const char *[]){"cond"}, 1);
    if (cond.column_count == 0)
        return true;
    const Batch kept = batch_new(trainer->arena, &cond, int_min(dataset_rows(trainer->dataset), MOST_KEPT_ROWS));
    trainer->now.kept = (KeptRows){kept.columns[0], kept.count};
    return dataset_read_spread(trainer->dataset, &kept, error);
}

/* The weights of the starting checkpoint, or those of step 0. They are checked, but not yet read. */
static bool find_weights(WeightSource *out, const Trainer *trainer, Error *error)
{
    *out = (WeightSource){.path = starting_weights(trainer), .seed = (uint64_t)trainer->settings.run.seed};
    /* train.init is then the LoRA's base, or its start. */
    if (!trainer->start.folder && model_trained_lora(&trainer->model))
        return true;
    if (!trainer->start.folder)
        return init_find_weights(out, &trainer->model, &trainer->settings, trainer->world, error);
    return weights_check(&trainer->model.parameters, out, error) ||
           error_context(error, "cannot carry on from %s", trainer->start.folder);
}

static PlanRequest request_of(const Trainer *trainer, const Parallel *parallel)
{
    return (PlanRequest){.model = &trainer->model,
                         .parallel = parallel,
                         .training = &trainer->training,
                         .samplings = trainer->samplings.items,
                         .sampling_count = trainer->samplings.count,
                         .evaluation = trainer->validation.dataset ? &trainer->validation.evaluation : NULL};
}

/* All that are loaded but for a checkpoint. Frozen ones must be those that it was trained with. */
static bool find_sources(WeightSources *out, Trainer *trainer, WeightSource own, Error *error)
{
    /* Samples will need this very VAE, so it is recorded even if nothing is decoded now. */
    Samplings samplings = {0};
    PlanRequest request = request_of(trainer, NULL);
    for (int64_t i = 0; i < request.sampling_count; i++)
        LIST_PUSH(trainer->arena, samplings, request.samplings[i]);
    if (trainer->networks.vae && !trainer->networks.is_models_vae)
        LIST_PUSH(trainer->arena, samplings, (Sampling){.segment = model_decoder(&trainer->model)});
    request.samplings = samplings.items;
    request.sampling_count = samplings.count;
    *out = engine_sources(trainer->arena, &request, own);
    const WeightSources components = {.items = out->items + !!own.path, .count = out->count - !!own.path};
    if (trainer->start.folder)
        *out = components;
    return check_weights(trainer->world, &trainer->model, &components, error) &&
           frozen_identify(&trainer->now.frozen, trainer->arena, &trainer->model, &components, trainer->world, error) &&
           frozen_check(&trainer->now.frozen, &trainer->start.checkpoint.frozen, trainer->start.folder, error) &&
           (!trainer->scorer.reference ||
            scorer_identify(&trainer->scorer, &trainer->model, &components, trainer->world, error));
}

static bool plan_with(Trainer *trainer, const Parallel *parallel, int64_t micro_batch, int64_t recompute, Error *error)
{
    trainer->training.micro_batch = micro_batch;
    trainer->training.recompute = recompute;
    return engine_plan(&trainer->engine, request_of(trainer, parallel), error);
}

static bool plan(Trainer *trainer, Error *error)
{
    if (!engine_open(&trainer->engine, trainer->settings.run.hardware, trainer->world, error))
        return false;
    const Hardware *hardware = &trainer->engine.hardware;
    Choices *choices = &trainer->now.choices;
    *choices = (Choices){.device = device_names[hardware->device],
                         .precision = precision_names[hardware->precision],
                         .ranks = world_rank_info(trainer->world).size,
                         .threads = hardware->threads,
                         .cores = host_cores(),
                         .memory = host_memory()};
    /* Another micro-batch would sum in another order, so a resume keeps the old one for as long as it fits. */
    const Training wanted = trainer->training;
    const Choices *then = &trainer->start.checkpoint.choices;
    const bool keeps = world_is_root(trainer->world) &&
                       start_keeps_choices(trainer->arena, &trainer->start, &trainer->settings, choices);
    Parallel layout;
    const bool kept = world_any(trainer->world, keeps) &&
                      layout_parse(&layout, trainer->arena, then->layout, trainer->start.folder, error) &&
                      plan_with(trainer, &layout, then->micro_batch, then->recompute, error);
    if (!kept && !plan_with(trainer, &trainer->settings.parallel, wanted.micro_batch, wanted.recompute, error))
        return false;
    choices->layout = layout_yaml(trainer->arena, &trainer->engine.plan->parallel);
    choices->micro_batch = trainer->engine.plan->micro_batch;
    choices->recompute = trainer->engine.plan->recompute;
    return true;
}

static bool open_loader(Trainer *trainer, Error *error)
{
    const BatchExecutable *executable = trainer->engine.plan->training;
    const ModelShapes *shapes = &trainer->training.shapes;
    Schema *inputs = ARENA_NEW(trainer->arena, Schema, shapes->count);
    for (int64_t i = 0; i < shapes->count; i++)
        inputs[i] = shapes->items[i].inputs;
    const int64_t within = engine_data_group(&trainer->engine).index * executable->rows;
    const LoaderOptions options = {.schema = inputs,
                                   .all_shapes = true,
                                   .within = within,
                                   .seed = trainer->training.seed,
                                   .shuffle = trainer->settings.data.shuffle,
                                   .flip = trainer->settings.data.flip,
                                   .slide = trainer->settings.data.crop == CROP_RANDOM,
                                   .caption_dropout = trainer->model.traits.caption_dropout,
                                   .first = trainer->now.samples_seen + within,
                                   .count = executable->rows,
                                   .stride = executable->batch,
                                   .threads = (int)int_min(trainer->engine.hardware.threads, MOST_LOADER_THREADS)};
    return loader_open(&trainer->loader, trainer->dataset, options, error);
}

static bool open_model(Trainer *trainer, Error *error)
{
    const Settings *settings = &trainer->settings;
    return settings_open_model(&trainer->model, trainer->arena, settings, dataset_schema(trainer->dataset), error) &&
           (trainer->start.folder || init_follow_names(&trainer->model, trainer->dataset, settings, error)) &&
           record_data(trainer, error) &&
           loras_add_trained(&trainer->model, settings, trainer->start.folder ? LORA_FROM_CHECKPOINT : LORA_FROM_START,
                             &trainer->start.checkpoint, trainer->world, error) &&
           networks_add(&trainer->model, &trainer->networks, error) &&
           guides_add_for_training(&trainer->model, settings, trainer->world, error) &&
           request_shapes(&trainer->training.shapes, &trainer->model, trainer->dataset, error) &&
           (settings->validate.every == 0 ||
            (validation_open(&trainer->validation, settings->data, &trainer->model, trainer->world, error) &&
             agree_on_data(trainer->world, "the validation set", trainer->validation.dataset, error)));
}

/* Everything up to the first step that leaves no trace in the run folder. */
static bool prepare(Trainer *trainer, const Invocation *call, Error *error)
{
    WeightSource weights;
    WeightSources sources;
    if (!open_model(trainer, error) ||
        !request_training(&trainer->training, trainer->arena, &trainer->settings, &trainer->model, error) ||
        !find_weights(&weights, trainer, error) ||
        !previews_open(&trainer->previews, &trainer->samplings, trainer->arena, &trainer->settings, &trainer->model,
                       trainer->now.step, trainer->last_step, error) ||
        !scorer_request_for_training(&trainer->scorer, &trainer->samplings, &trainer->settings, &trainer->model,
                                     trainer->dataset, &trainer->now, call, error) ||
        !find_sources(&sources, trainer, weights, error) || !trainer_encode_starts(trainer, error) ||
        !plan(trainer, error))
        return false;
    /* Before the encoding, which may take hours. */
    warn_of_contradictions(&trainer->settings, trainer->last_step);
    warn_of_idle_keys(call, &trainer->settings, &trainer->model);
    if (!trainer_encode_data(trainer, error) || !engine_allocate(&trainer->engine, error) ||
        !open_loader(trainer, error))
        return false;
    const char *checkpoint = trainer->start.folder;
    return engine_load(&trainer->engine, &sources, error) &&
           (!checkpoint || weights_restore(trainer->engine.runtime, checkpoint, error) ||
            error_context(error, "cannot carry on from %s", checkpoint)) &&
           trainer_learn_reference(trainer, error);
}

static bool open_outputs(Trainer *trainer, Error *error)
{
    const char *config = config_text(trainer->arena, settings_sections, &trainer->settings);
    return run_folder_claim(&trainer->folder, trainer->arena, config, error) && save_check_room(trainer, error) &&
           start_settle(&trainer->start, trainer->folder.path, error);
}

static bool open_log(Trainer *trainer, Error *error)
{
    const LogSetup setup = {.arena = trainer->arena,
                            .settings = &trainer->settings,
                            .engine = &trainer->engine,
                            .folder = &trainer->folder,
                            .logged = trainer->start.borrowed ? 0 : trainer->now.step,
                            .last_step = trainer->last_step};
    return log_open(&trainer->log, setup, error);
}

/* Every rank writes its part of a checkpoint. One that cannot should say so now, not after hours. */
static bool share_outputs(Trainer *trainer, Error *error)
{
    const bool leads = world_is_root(trainer->world);
    /* The checkpoint that the others are loading may be about to get another name. */
    world_barrier(trainer->world);
    if (leads && !open_outputs(trainer, error))
        return false;
    world_barrier(trainer->world);
    return leads || run_folder_join(&trainer->folder, trainer->arena, error);
}

static bool report_nothing_to_do(const Trainer *trainer, Error *error)
{
    const char *key = trainer->settings.train.steps != OPTION_UNSET ? "train.steps" : "train.epochs";
    if (trainer->start.borrowed)
        return error_input(error, "%s is at step %" PRId64 ", so there is nothing left to train; raise %s",
                           trainer->start.folder, trainer->now.step, key);
    if (!health_check_finite(&trainer->now, trainer->folder.path, error))
        return error_context(error, "%s has ended", trainer->folder.name);
    note("%s is already finished, at step %" PRId64 "; to train on, give --resume and a higher %s\n",
         trainer->folder.name, trainer->now.step, key);
    if (!world_is_root(trainer->world))
        return true;
    process_print_path(trainer->start.folder);
    return start_settle(&trainer->start, trainer->folder.path, error);
}

static bool train(Trainer *trainer, Invocation *call, Error *error)
{
    if (pretrained_named(call))
        return error_input(error, "%s names no data to train on; docs/finetuning.md has configs to start from",
                           call->operand);
    if (!read_settings(trainer, call, error) || !find_start(trainer, call, error) || !open_data(trainer, error))
        return false;
    if (trainer->now.step >= trainer->last_step)
        return report_nothing_to_do(trainer, error);
    if (!prepare(trainer, call, error))
        return false;
    trainer_print_banner(trainer);
    if (!share_outputs(trainer, error) || !open_log(trainer, error) || !trainer_loop(trainer, error))
        return false;
    call->stopped_early = !trainer->now.finished;
    if (call->stopped_early)
        note("stopped and saved at step %" PRId64 "; the same command carries on\n", trainer->now.step);
    if (world_is_root(trainer->world))
        process_print_path(run_folder_reword(&trainer->folder, trainer->arena,
                                             checkpoint_path(trainer->arena, trainer->folder.path, trainer->now.step)));
    return true;
}

static bool run_train(Invocation *call, Error *error)
{
    Trainer trainer = {.arena = call->arena, .world = call->world, .launched_at = host_seconds()};
    const bool done = train(&trainer, call, error) && engine_disconnect(&trainer.engine, error);
    if (!done)
        snprintf(error->message, sizeof error->message, "%s",
                 text_copy(call->arena, run_folder_reword(&trainer.folder, call->arena, error->message)));
    log_close(&trainer.log);
    loader_close(trainer.loader);
    scorer_close(&trainer.scorer);
    engine_close(&trainer.engine);
    validation_close(&trainer.validation);
    previews_close(&trainer.previews);
    dataset_close(trainer.dataset);
    run_folder_close(&trainer.folder);
    return done;
}

static const Flag train_flags[] = {
    {"--resume", .help = "carries the run on even though settings that change its result differ"},
    {"--from", "CHECKPOINT", .help = "starts a new run folder from another run's checkpoint, optimizer included"},
    {0},
};

const Command train_command = {
    .name = "train",
    .operand = "CONFIG",
    .summary = "Train, or carry on from the run folder's last checkpoint.",
    .details = "Prints the path of the last checkpoint. Ctrl-C saves and exits 75, and the same command resumes.",
    .flags = train_flags,
    .run = run_train,
};

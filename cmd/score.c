/* ftrain score: how far samples lie from reference pictures, in DINOv2's features. */
#include "cmd/common/agreement.h"
#include "cmd/common/encoder.h"
#include "cmd/common/guides.h"
#include "cmd/common/loras.h"
#include "cmd/common/networks.h"
#include "cmd/common/prepare.h"
#include "cmd/common/unread.h"
#include "cmd/export/metadata.h"
#include "cmd/sample/options.h"
#include "cmd/score/scorer.h"
#include "cmd/train/metrics.h"
#include "core/base/json.h"
#include "core/config/print.h"
#include "core/io/manifest.h"
#include "data/file_store.h"

#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <strings.h>

typedef struct {
    Invocation *call;
    Trained trained; /* of samples that are files: only the settings, and the encoder as its model */
    Dataset *datasets[2];
    Scorer scorer;
    Samplings samplings;
    Engine engine;
} Scoring;

/* ---- What the operands name ---- */

static bool has_ending(const char *path, const char *const *endings)
{
    const char *dot = strrchr(path_name(path), '.');
    for (; dot && *endings; endings++)
        if (strcasecmp(dot, *endings) == 0)
            return !path_is_folder(path);
    return false;
}

static bool is_config(const char *path)
{
    return has_ending(path, (const char *[]){".yaml", ".yml", NULL});
}

static bool is_tensors(const char *path)
{
    return has_ending(path, (const char *[]){".safetensors", ".npz", ".npy", NULL});
}

/* Or a checkpoint. */
static bool is_run(Arena *arena, const char *path)
{
    return path_is_file(path_join(arena, path, MANIFEST_FILE)) ||
           (path_is_file(path_join(arena, path, CONFIG_FILE)) &&
            path_is_folder(path_join(arena, path, CHECKPOINTS_FOLDER)));
}

/* That which a side stands for, or NULL. */
static const char *config_of(Arena *arena, const char *path)
{
    return is_run(arena, path) ? path_join(arena, path, CONFIG_FILE) : is_config(path) ? path : NULL;
}

/* Those are unclipped, on a scale that only their run knows. */
static bool refuse_raw_samples(const char *path, Error *error)
{
    Safetensors file;
    Error later;
    const bool is_raw = safetensors_open(&file, path, &later) && safetensors_find(&file, "samples");
    safetensors_close(&file);
    return !is_raw || error_input(error,
                                  "%s holds samples as numbers, and a score needs pictures; name their run, or "
                                  "draw them with --out FOLDER/ or --out NAME.npz",
                                  path);
}

/* The pictures that a model is trained on, cut at their centres. */
static bool open_set(PictureSet **out, Dataset **dataset, DataOptions data, World *world, Error *error)
{
    data.latent_zoom = 0;
    data.caption = data.caption_prefix = NULL;
    data.flip = false;
    data.crop = CROP_CENTER;
    data.divide_by = 1;
    return prepare_data(dataset, data, DATA_TRAIN, world, error) &&
           agree_on_data(world, "the pictures", *dataset, error) && picture_set_of(out, *dataset, error);
}

/* A file or a folder takes none of the run's own keys under `data`, but where to cache. */
static bool open_side(PictureSet **out, Dataset **dataset, const Scoring *scoring, const char *path, Error *error)
{
    const Invocation quiet = invocation_quiet(scoring->call), *call = &quiet;
    Arena *arena = call->arena;
    Settings own;
    const char *named = config_of(arena, path);
    if (named)
        return settings_load(&own, arena, named, call, error) && open_set(out, dataset, own.data, call->world, error);
    Config config = {.arena = arena, .sections = settings_sections};
    settings_set(&config, "data.kind", is_tensors(path) ? "tensors" : "images", path);
    if (!settings_read(&own, config, call, error))
        return false;
    own.data.path = path;
    own.data.cache = scoring->trained.settings.data.cache;
    if (is_tensors(path))
        return refuse_raw_samples(path, error) && open_set(out, dataset, own.data, call->world, error);
    return picture_set_open(out, &own.data, error) &&
           (world_agrees(call->world, picture_set_count(*out)) ||
            error_input(error, "the ranks find different numbers of pictures in %s; share one copy", path));
}

static bool refuse_sampling_keys(const Invocation *call, Error *error)
{
    for (const Flag *flag = score_command.flags; flag->name; flag++)
        if (text_starts_with(flag->key, "sample.") && !text_equal(flag->key, "sample.seed") &&
            invocation_sets(call, "sample", flag->key + strlen("sample.")))
            return error_input(error, "%s is for a run that is to be sampled, and %s is not one; leave it out",
                               flag->name, call->operand);
    return true;
}

#define WITHOUT_A_MODEL "@(@(model|train|parallel).*|sample.!(seed))"

/* The settings are the defaults, or those of a config on either side. */
static bool open_encoder(Scoring *scoring, Error *error)
{
    const Invocation *call = scoring->call;
    Trained *trained = &scoring->trained;
    Settings *settings = &trained->settings;
    if (!call->output)
        return error_input(
            error, "%s is not a run or a checkpoint, so score needs a REFERENCE after it; see 'ftrain score --help'",
            call->operand);
    const char *config = config_of(call->arena, call->output);
    config = config ? config : config_of(call->arena, call->operand);
    Networks networks;
    if (!refuse_sampling_keys(call, error) ||
        !(config
              ? settings_load(settings, call->arena, config, call, error)
              : settings_read(settings, (Config){.arena = call->arena, .sections = settings_sections}, call, error)) ||
        !agree_on_settings(call->world, settings, error) ||
        !networks_find(&networks, call->arena, settings, WANTS_SCORER, error))
        return false;
    Invocation use = *call;
    use.unread = config ? WITHOUT_A_MODEL : "@(" WITHOUT_A_MODEL "|data.@(*path|vae|size|kind))";
    unread_warn(&use, NULL);
    settings->parallel = NOT_PARALLEL;
    return model_open(&trained->model, call->arena, &dinov2_kind, networks.scorer, &(Schema){.source = ""}, error);
}

static bool open_run(Scoring *scoring, Error *error)
{
    const Invocation *call = scoring->call;
    Trained *trained = &scoring->trained;
    Networks networks;
    if (invocation_sets(call, "sample", "count"))
        return error_input(error, "sample.count does not set how many are scored; use --count, or score.count");
    return trained_open(trained, call, error) &&
           loras_add_for_sampling(&trained->model, &trained->settings.sample, error) &&
           networks_find(&networks, call->arena, &trained->settings, WANTS_VAE | WANTS_SCORER, error) &&
           networks_add(&trained->model, &networks, error) &&
           guides_add_for_sampling(&trained->model, &trained->settings, call->world, error);
}

static bool open_sides(Scoring *scoring, Error *error)
{
    const Invocation *call = scoring->call;
    Scorer *scorer = &scoring->scorer;
    const bool draws = is_run(call->arena, call->operand) || export_has_config(call->operand);
    if (!file_store_exists(call->operand))
        return error_input(error, "%s %s", call->operand, path_absence(call->arena, call->operand));
    if (!(draws ? open_run : open_encoder)(scoring, error) ||
        (!draws && !open_side(&scorer->files, &scoring->datasets[0], scoring, call->operand, error)))
        return false;
    scorer->settings = &scoring->trained.settings;
    return call->output
               ? open_side(&scorer->reference, &scoring->datasets[1], scoring, call->output, error)
               : open_set(&scorer->reference, &scoring->datasets[1], scorer->settings->data, call->world, error) ||
                     error_context(error, "with no REFERENCE, it is the run's data");
}

/* ---- The command ---- */

static bool encode_start(Scoring *scoring, Error *error)
{
    Trained *trained = &scoring->trained;
    Encoder encoder = trained_encoder(trained, scoring->call);
    SampleOptions *options = &scoring->samplings.items[0].options;
    return agree_on_pictures(scoring->call->world, &trained->model, options, error) &&
           encoder_encode_start(&encoder, &trained->model, options, error);
}

/* For `ftrain compare`, with what was asked for beyond the run's own settings. The score stands without it. */
static void keep_score(const Scoring *scoring, const MetricsText *text)
{
    const Invocation *call = scoring->call;
    const Trained *trained = &scoring->trained;
    Arena *arena = call->arena;
    NameList given = {0};
    const KeyValues all = config_values(arena, settings_sections, &trained->settings);
    for (const KeyValue *at = all.items; at < all.items + all.count; at++)
        if (invocation_overrides(call, at->key) &&
            fnmatch("@(sample.!(batch)|data.!(cache)|run.precision)", at->key, FNM_EXTMATCH) == 0)
            LIST_PUSH(arena, given, text_format(arena, "%s=%s", at->key, at->value));
    if (call->output)
        LIST_PUSH(arena, given, text_format(arena, "reference %s", call->output));
    const MetricsLine line = metrics_parse(text->text);
    json_object_set_new(line.values, "with", json_name(arena, text_join(arena, given.items, given.count, ", ")));
    json_object_set_new(line.values, "checkpoint", json_name(arena, checksums_digest(arena, trained->folder)));
    const char *path = path_join(arena, trained->run, SCORES_FILE), *json = json_text(arena, line.values, 0);
    FILE *file = fopen(path, "ae");
    const bool written = file && fprintf(file, "%s\n", json) > 0;
    if (!(file && fclose(file) == 0 && written))
        warning("cannot add the score to %s: %s", path, strerror(errno));
}

static bool score(Scoring *scoring, Error *error)
{
    Invocation *call = scoring->call;
    Trained *trained = &scoring->trained;
    Scorer *scorer = &scoring->scorer;
    if (!open_sides(scoring, error) ||
        !scorer_request(scorer, &scoring->samplings, &trained->model, trained, call, error) ||
        !encode_start(scoring, error))
        return false;
    const PlanRequest request = {.samplings = scoring->samplings.items, .sampling_count = scoring->samplings.count};
    Scores scores;
    if (!trained_load(trained, call, &scoring->engine, request, error) ||
        !scorer_identify(scorer, &trained->model, &trained->sources, call->world, error))
        return false;
    if (trained->folder)
        note("%s\n", trained_text(call->arena, trained, &scoring->engine));
    if (!scorer_learn_reference(scorer, &scoring->engine, NULL, error) ||
        !scorer_run(scorer, &scoring->engine, NULL, &scores, error))
        return false;
    if (world_is_root(call->world)) {
        const MetricsText line = metrics_score_text(trained->checkpoint.step, &scores, trained->settings.score.encoder);
        fputs(line.text, stdout);
        if (trained->run)
            keep_score(scoring, &line);
    }
    return engine_disconnect(&scoring->engine, error);
}

static bool run_score(Invocation *call, Error *error)
{
    Scoring scoring = {.call = call};
    const bool done = score(&scoring, error);
    engine_close(&scoring.engine);
    scorer_close(&scoring.scorer);
    for (int i = 0; i < COUNT_OF(scoring.datasets); i++)
        dataset_close(scoring.datasets[i]);
    return done;
}

static const Flag score_flags[] = {
    {"--encoder", "NAME", .key = "score.encoder"},
    {"--count", "N", .key = "score.count"},
    {"--reference-count", "N", .key = "score.reference_count"},
    SAMPLER_FLAGS,
    {0},
};

const Command score_command = {
    .name = "score",
    .operand = "SAMPLES",
    .output = "[REFERENCE]",
    .summary = "Measure how far samples lie from real pictures, in DINOv2's features.",
    .details =
        "Each side is a folder or an archive of pictures, a `tensors` file, or a config, for its training data.\n"
        "SAMPLES may be a run, a checkpoint or an export, which is sampled; REFERENCE is then its data by default.\n"
        "Prints a line of JSON: fd, kd, precision, recall, density, coverage, samples, reference_samples and encoder.\n"
        "A run folder also keeps it, for 'ftrain compare'.",
    .flags = score_flags,
    .run = run_score,
    .reads = (const char *const[]){"!sample.out", "!sample.force", "!sample.trajectory", "!sample.tiled", "sample.*",
                                   "!score.every", "score.*", "!data.shuffle", "!data.flip", "!data.crop",
                                   "!data.repeats", "data.*", READS_HARDWARE, READS_LAYOUT, READS_NETWORKS, NULL},
};

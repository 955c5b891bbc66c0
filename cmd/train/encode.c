/* What training has frozen networks do before its first step. */
#include "cmd/common/agreement.h"
#include "cmd/common/text_encoder.h"
#include "cmd/train/stop.h"
#include "cmd/train/trainer.h"
#include "core/base/host.h"

#include <unistd.h>

bool trainer_is_out_of_time(const Trainer *trainer)
{
    const double limit = trainer->settings.run.time_limit;
    return stop_requested() || (limit > 0 && host_seconds() - trainer->launched_at >= limit);
}

static bool ask_to_stop(void *context, bool *stops, Error *error)
{
    (void)error;
    const Trainer *trainer = context;
    Arena arena = {0};
    const bool has_file =
        world_is_root(trainer->world) && unlink(path_join(&arena, trainer->folder.path, STOP_FILE)) == 0;
    arena_free(&arena);
    *stops = world_any(trainer->world, has_file || trainer_is_out_of_time(trainer));
    return true;
}

bool trainer_encode_starts(Trainer *trainer, Error *error)
{
    Encoder *encoder = &trainer->encoder;
    *encoder =
        (Encoder){trainer->arena,        trainer->world,
                  trainer->networks.vae, arena_copy(trainer->arena, &trainer->settings.run.hardware, sizeof(Hardware)),
                  trainer->start.folder, .recorded = &trainer->start.checkpoint.frozen};
    if (!encoder_check(encoder, trainer->dataset, error))
        return false;
    frozen_merge(&trainer->now.frozen, trainer->arena, &encoder->used);
    for (int64_t i = 0; i < trainer->samplings.count; i++) {
        SampleOptions *options = &trainer->samplings.items[i].options;
        if (!agree_on_pictures(trainer->world, &trainer->model, options, error) ||
            !encoder_encode_start(encoder, &trainer->model, options, error))
            return false;
    }
    return true;
}

bool trainer_encode_data(Trainer *trainer, Error *error)
{
    Encoder encoder = trainer->encoder;
    encoder.used = (FrozenList){0};
    frozen_merge(&encoder.used, trainer->arena, &trainer->now.frozen);
    encoder.hardware = &trainer->engine.hardware;
    encoder.interruption = &(Interruption){.ask = ask_to_stop, .context = trainer};
    const DataOptions *options = &trainer->settings.data;
    const Dataset *sets[] = {trainer->dataset, trainer->validation.dataset, trainer->previews.prompts};
    const bool wants_empty = trainer->model.traits.caption_dropout > 0;
    if (!text_encode_sets(&encoder, &trainer->model, &trainer->settings, (Datasets){sets, COUNT_OF(sets), 0},
                          wants_empty, error))
        return false;
    frozen_merge(&trainer->now.frozen, trainer->arena, &encoder.used);
    return encoder_encode_set(&encoder, trainer->dataset, options, error) &&
           (!trainer->validation.dataset ||
            encoder_encode_set(&encoder, trainer->validation.dataset, options, error)) &&
           previews_read(&trainer->previews, trainer->arena, &trainer->model, trainer->dataset,
                         precision_dtype(encoder.hardware->precision), error);
}

bool trainer_learn_reference(Trainer *trainer, Error *error)
{
    Interruption interruption = {.ask = ask_to_stop, .context = trainer};
    return !trainer->scorer.reference ||
           (scorer_learn_reference(&trainer->scorer, &trainer->engine, &interruption, error) &&
            (!interruption.stopped || error_stopped(error, "taking the reference's features")));
}

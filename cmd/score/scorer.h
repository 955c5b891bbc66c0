/* Scores samples against a reference, on an engine whose plan has the encoder's features. `ftrain score` and training
 * both come through here, so they give the same numbers. All ranks make each call together. */
#pragma once

#include "cmd/common/drawing.h"
#include "cmd/sample/conditions.h"
#include "cmd/score/statistics.h"
#include "data/picture_set.h"

/* Zeroed, it may be closed. */
typedef struct {
    Arena arena;
    const Settings *settings;
    PictureSet *reference;
    PictureSet *files; /* the samples, unless they are drawn */
    Drawing drawing;
    Conditions conditions;
    int64_t count, reference_count;
    int64_t features;  /* its number among the plan's samplings */
    uint64_t checksum; /* of the encoder's weights */

    Cloud *real; /* on the first rank */
} Scorer;

/* Once it has `settings`, `reference` and any `files`, which it then owns: settles the counts, and adds to the list
 * what it needs of the plan. `model` has the features, and is that of `trained` if the samples are to be drawn. */
bool scorer_request(Scorer *scorer, Samplings *all, const Model *model, const Trained *trained, const Invocation *call,
                    Error *error);
/* The same for training, on a zeroed one: the reference is the set, and `now` what a checkpoint would record of it. It
 * does nothing unless score.every asks. */
bool scorer_request_for_training(Scorer *scorer, Samplings *all, const Settings *settings, const Model *model,
                                 const Dataset *dataset, const Checkpoint *now, const Invocation *call, Error *error);
/* Takes note of which weights the encoder has among these. */
bool scorer_identify(Scorer *scorer, const Model *model, const WeightSources *sources, World *world, Error *error);
/* Reads the reference's features from the cache, once it has made those that are missing. Unless that is interrupted,
 * scores can then be taken. Only the first rank gets them, and not if it is interrupted. `interruption` may be NULL. */
bool scorer_learn_reference(Scorer *scorer, Engine *engine, Interruption *interruption, Error *error);
bool scorer_run(Scorer *scorer, Engine *engine, Interruption *interruption, Scores *out, Error *error);
void scorer_close(Scorer *scorer);

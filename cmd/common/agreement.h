/* Checks that all ranks were launched to do the same thing. Ranks that differ would wait for each other for ever or,
 * worse, train one model on two ideas of it.
 *
 * All ranks make each call together. One that differs from the first rank gets an error that lists the differences; the
 * others end with it. In a world of one nothing is read. */
#pragma once

#include "cmd/common/settings.h"

bool agree_on_program(World *world, const char *version, const char *command, Error *error);
/* Every key. */
bool agree_on_settings(World *world, const Settings *settings, Error *error);
/* The number of rows, the columns, and the contents of some rows spread over the set. `name` is "the validation set".
 */
bool agree_on_data(World *world, const char *name, const Dataset *dataset, Error *error);
/* Their number and their text, since each machine reads its own copy of a file of them. */
bool agree_on_prompts(World *world, const NameList *prompts, Error *error);
/* The path, which may be NULL, the size and some stretches of the file that the weights will come from. */
bool agree_on_weights(World *world, const char *path, Error *error);
/* That for each of these files, which must also fit the model. This part is done in a world of one too. */
bool check_weights(World *world, const Model *model, const WeightSources *sources, Error *error);
/* The picture that a sampler starts from, and its mask. */
bool agree_on_pictures(World *world, const Model *model, const SampleOptions *options, Error *error);

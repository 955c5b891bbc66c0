/* Writes the teacher, the data and the config. */
#include "tests/support/distilled.h"

#include "core/base/integer.h"
#include "tests/support/rig.h"

#include <stdlib.h>

const char *use_test_models(void)
{
    static Scratch lasting;
    const char *before = command_binary(&lasting);
    setenv("FTRAIN", path_join(&lasting.arena, path_parent(&lasting.arena, before), "tests/ftrain_models"), 1);
    return before;
}

static StoredTensor numbers(Scratch *scratch, const char *name, Shape shape, uint64_t sequence)
{
    float *values = ARENA_NEW(&scratch->arena, float, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        values[i] = rig_number(sequence, i) / 2;
    return (StoredTensor){name, DTYPE_F32, shape, values};
}

void write_teacher(Scratch *scratch, const char *name, uint64_t sequence)
{
    StoredTensor tensors[] = {
        {"patches.weight", .shape = SHAPE(12, 12)},       {"blocks.0.norm.weight", .shape = SHAPE(12)},
        {"blocks.0.up.weight", .shape = SHAPE(24, 12)},   {"blocks.0.up.bias", .shape = SHAPE(24)},
        {"blocks.0.down.weight", .shape = SHAPE(12, 24)}, {"blocks.1.norm.weight", .shape = SHAPE(12)},
        {"blocks.1.up.weight", .shape = SHAPE(24, 12)},   {"blocks.1.up.bias", .shape = SHAPE(24)},
        {"blocks.1.down.weight", .shape = SHAPE(12, 24)}};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        tensors[i] = numbers(scratch, tensors[i].name, tensors[i].shape, 100 * sequence + (uint64_t)i);
    scratch_tensors(scratch, name, tensors, COUNT_OF(tensors));
}

void distilled_setup(Scratch *scratch)
{
    static const int32_t labels[DISTILLED_ROWS] = {0, 1, 2, 0, 1, 2, 0, 1, 2};
    const StoredTensor data[] = {numbers(scratch, "images", SHAPE(DISTILLED_ROWS, 3, 2, 6), 1),
                                 numbers(scratch, "style", SHAPE(DISTILLED_ROWS, DISTILLED_STYLE), 2),
                                 {"labels", DTYPE_I32, SHAPE(DISTILLED_ROWS), labels},
                                 numbers(scratch, "1/images", SHAPE(DISTILLED_ROWS, 3, 10, 2), 3),
                                 numbers(scratch, "1/style", SHAPE(DISTILLED_ROWS, DISTILLED_STYLE), 4),
                                 {"1/labels", DTYPE_I32, SHAPE(DISTILLED_ROWS), labels}};
    scratch_tensors(scratch, "data.safetensors", data, COUNT_OF(data));
    const StoredTensor styles = numbers(scratch, "style", SHAPE(5, DISTILLED_STYLE), 5);
    scratch_tensors(scratch, "styles.safetensors", &styles, 1);
    write_teacher(scratch, "teacher.safetensors", 1);
    scratch_text(scratch, "distilled.yaml",
                 "run: {device: cpu, precision: fp32, threads: 1}\n"
                 "model: {kind: distilled_dit, teacher: teacher.safetensors}\n"
                 "data: {kind: tensors, path: data.safetensors, val_path: data.safetensors}\n"
                 "optim: {lr: 0.01, eps: 1.0e-4, clip: 0.1, ema: 0.9}\n"
                 "train: {batch: 6, steps: 8}\n"
                 "checkpoint: {every: 4}\n"
                 "validate: {every: 4}\n"
                 "preview: {every: 8, count: 3, samplers: [{cfg: 2, steps: 2}]}\n");
}

/* Copies the recorded pipeline, and alters the copy. */
#include "tests/support/flux.h"

#include "core/base/integer.h"
#include "data/picture.h"
#include "tests/support/tiny.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static void copy_folder(Scratch *scratch, const char *from, const char *to)
{
    Error error;
    assert_ok(path_remove(scratch_path(scratch, to), &error), error);
    const pid_t copy = process_start(scratch, ARGUMENTS("cp", "-R"), ARGUMENTS(repository_path(scratch, from), to));
    assert_int_equal(command_wait(scratch, copy).status, 0);
}

void copy_flux(Scratch *scratch)
{
    copy_folder(scratch, "tests/recorded/flux", "flux");
}

void copy_t5(Scratch *scratch)
{
    copy_folder_in(scratch, "tests/recorded/flux/text_encoder_2", "t5");
    copy_folder_in(scratch, "tests/recorded/flux/tokenizer_2", "t5");
}

void copy_dev_configs(Scratch *scratch)
{
    copy_folder(scratch, "scripts/gpu_bundle/flux_dev", "dev");
}

static void write_captioned_pictures(Scratch *scratch)
{
    static const int sizes[][2] = {{40, 40}, {24, 90}, {70, 20}};
    Arena *arena = &scratch->arena;
    for (int i = 0; i < 9; i++) {
        const int height = sizes[i % 3][0], width = sizes[i % 3][1];
        uint8_t *pixels = ARENA_NEW(arena, uint8_t, (int64_t)3 * height * width);
        for (int at = 0; at < 3 * height * width; at++)
            pixels[at] = (uint8_t)(at * (i + 1) / 7);
        scratch_text(scratch, text_format(arena, "photos/%d.txt", i), text_format(arena, "a photo of %d foxes", i / 2));
        const char *path = scratch_path(scratch, text_format(arena, "photos/%d.png", i));
        Error error;
        assert_ok(picture_write((Picture){3, height, width, pixels}, path, &error), error);
    }
}

void flux_training_setup(Scratch *scratch)
{
    copy_flux(scratch);
    copy_folder(scratch, "tests/recorded/networks/flux_vae", "flux/vae");
    write_captioned_pictures(scratch);
    scratch_text(scratch, "photos.yaml",
                 "run: {dir: run, device: cpu, precision: fp32, threads: 1}\n"
                 "model: {kind: flux, path: flux, text_tokens: 15, cond_dropout: 0.3}\n"
                 "lora: {rank: 3, alpha: 2}\n"
                 "data: {kind: images, path: photos, size: 32, aspect_buckets: true, flip: true, cache: cache}\n"
                 "optim: {lr: 0.01, eps: 1.0e-4, clip: 1, ema: 0.9}\n"
                 "train: {batch: 4, steps: 4}\n"
                 "validate: {every: 0}\n"
                 "preview: {every: 4, count: 2, prompts: [a fox, a cliff], samplers: [{steps: 2}]}\n");
    scratch_text(scratch, "recorded.yaml",
                 "run: {dir: run, device: cpu, precision: fp32, threads: 1}\n"
                 "model: {kind: flux, path: flux, cond_dropout: 0}\n"
                 "lora: {rank: 2, alpha: 4, targets: ['*'], init: flux/trained/start.safetensors}\n"
                 "data: {kind: tensors, path: flux/trained/data.safetensors, shuffle: false, cache: cache}\n"
                 "optim: {kind: sgd, lr: 0.1, momentum: 0, weight_decay: 0}\n"
                 "train: {batch: 2, steps: 3}\n"
                 "preview: {every: 0}\n");
}

void check_recorded_training(Scratch *scratch, const char *run, const char *kind, double tolerance)
{
    static const char *const keys[] = {"loss", "grad_norm"};
    json_t *recorded = json_load_file(scratch_path(scratch, "flux/trained/metrics.json"), 0, NULL);
    for (int k = 0; k < COUNT_OF(keys); k++) {
        const json_t *wanted = json_object_get(json_object_get(recorded, kind), keys[k]);
        const Series got = read_metric(scratch, run, keys[k]);
        assert_int_equal(got.count, json_array_size(wanted));
        for (int64_t i = 0; i < got.count; i++)
            assert_float_equal(got.items[i] / json_number_value(json_array_get(wanted, (size_t)i)), 1, tolerance);
    }
    json_decref(recorded);
}

void edit_json(Scratch *scratch, const char *name, const char *changes)
{
    json_t *top = json_load_file(scratch_path(scratch, name), 0, NULL);
    assert_int_equal(json_object_update_new(top, json_loads(changes, 0, NULL)), 0);
    assert_int_equal(json_dump_file(top, scratch_path(scratch, name), 0), 0);
    json_decref(top);
}

static Picture read_picture(Scratch *scratch, const char *name)
{
    Picture picture;
    Error error;
    assert_ok(picture_read(&picture, &scratch->arena, scratch_path(scratch, name), &error), error);
    return picture;
}

int levels_apart(Scratch *scratch, const char *got, const char *wanted)
{
    const Picture a = read_picture(scratch, got), b = read_picture(scratch, wanted);
    assert_int_equal(a.width, b.width);
    assert_int_equal(a.height, b.height);
    int most = 0;
    for (int64_t i = 0; i < a.channels * a.height * a.width; i++)
        most = (int)fmax(most, abs(a.pixels[i] - b.pixels[i]));
    return most;
}

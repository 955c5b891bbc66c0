/* Lays out the recorded networks, and compares with their recorded results. */
#include "tests/support/networks.h"

#include "core/base/integer.h"
#include "tests/support/runs.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

const char *recorded_network_path(Scratch *scratch, const char *name)
{
    return repository_path(scratch, path_join(&scratch->arena, "tests/recorded/networks", name));
}

void write_recorded_pictures(Scratch *scratch, const char *folder, int first, int count)
{
    Safetensors file;
    Error error;
    assert_ok(safetensors_open(&file, recorded_network_path(scratch, "pictures.safetensors"), &error), error);
    assert_ok(folder_create(scratch_path(scratch, folder), &error), error);
    const uint8_t *pixels = safetensors_find(&file, "images")->data;
    for (int64_t i = first; i < first + count; i++) {
        const Picture picture = {3, NETWORK_HEIGHT, NETWORK_WIDTH, pixels + i * 3 * NETWORK_HEIGHT * NETWORK_WIDTH};
        const char *name = text_format(&scratch->arena, "%s/%02d.png", folder, (int)i);
        assert_ok(picture_write(picture, scratch_path(scratch, name), &error), error);
    }
    safetensors_close(&file);
}

void write_scored_pictures(Scratch *scratch)
{
    write_recorded_pictures(scratch, "made", 0, 8);
    write_recorded_pictures(scratch, "real", 8, NETWORK_PICTURES - 8);
}

void networks_setup(Scratch *scratch)
{
    static const char *const folders[] = {"sd_vae", "flux_vae", "dinov2"};
    for (int i = 0; i < COUNT_OF(folders); i++)
        copy_folder_in(scratch, path_join(&scratch->arena, "tests/recorded/networks", folders[i]), folders[i]);
    copy_in(scratch, "tests/recorded/networks/pictures.safetensors", "pictures.safetensors");
    write_recorded_pictures(scratch, "photos", 0, 3);
    scratch_text(scratch, "latent.yaml",
                 "run: {dir: run, device: cpu, precision: fp32, threads: 1}\n"
                 "model: {kind: dit, dim: 16, layers: 2, heads: 2, patch: 2, expansion: 1}\n"
                 "data: {kind: images, path: photos, size: [16, 32], vae: sd_vae, cache: cache}\n"
                 "optim: {lr: 0.02, eps: 1.0e-4, ema: 0.9}\n"
                 "train: {batch: 4, steps: 4}\n"
                 "score: {encoder: dinov2}\n"
                 "sample: {steps: 2}\n"
                 "preview: {every: 0}\n");
}

int networks_test_setup(void **state)
{
    const int status = scratch_setup(state);
    networks_setup(*state);
    return status || unsetenv("HF_HUB_CACHE") || unsetenv("HUGGINGFACE_HUB_CACHE") || unsetenv("HF_HOME");
}

double json_number_at(const char *line, const char *key)
{
    json_t *object = json_loads(line, 0, NULL);
    if (!json_is_number(json_object_get(object, key)))
        fail_msg("no number '%s' in %s", key, line);
    const double number = json_number_value(json_object_get(object, key));
    json_decref(object);
    return number;
}

void check_vae(Scratch *scratch, const char *vae, const char *device, bool bf16)
{
    Arena *arena = &scratch->arena;
    const char *named = text_format(arena, "data.vae=%s", vae);
    const char *precision = bf16 ? "run.precision=bf16" : "run.precision=fp32";
    remove_path(scratch, "photos/02.png");
    FTRAIN_OK(scratch, "data", "latent.yaml", named, device, precision, "--out", "packed.safetensors");
    assert_agree(compare_tensors(scratch, "packed.safetensors", path_join(arena, vae, "encoded.safetensors"),
                                 bf16 ? 5e-2 : 1e-4));
    FTRAIN_OK(scratch, "train", "latent.yaml", named, device, precision, "train.steps=1");
    FTRAIN_OK(scratch, "sample", "run", ROUND_TRIP("photos/00.png"), "--count", "1", "--out", "a.png");
    assert_in_range(levels_apart(scratch, "a.png", path_join(arena, vae, "decoded.png")), 0, bf16 ? 24 : 1);
}

void check_scores(Scratch *scratch, const char *printed, double tolerance)
{
    static const char *const keys[] = {"fd", "kd", "precision", "recall", "density", "coverage"};
    const char *recorded = scratch_read(scratch, recorded_network_path(scratch, "scores.json"), NULL);
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const double got = json_number_at(printed, keys[i]), wanted = json_number_at(recorded, keys[i]);
        if (!(fabs(got - wanted) <= tolerance * fabs(wanted)))
            fail_msg("%s is %.8g, and PyTorch's %.8g", keys[i], got, wanted);
    }
}

/* ---- REPA ---- */

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

/* As scripts/record_networks.py makes it. */
static StoredTensor hashed_tensor(Arena *arena, const char *name, Shape shape)
{
    float *values = ARENA_NEW(arena, float, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        values[i] = (float)(((double)(i * i % 65521 * 40503 % 65521) / 65521 - 0.5) * 4 /
                            sqrt((double)shape.dim[shape.rank - 1]));
    return (StoredTensor){name, DTYPE_F32, shape, values};
}

/* The recorded dit's first weights, with a projector, in the order of their names. */
static Contents starting_weights(Arena *arena, const Safetensors *dit)
{
    static const int64_t widths[] = {16, 2048, 2048, 16};
    LIST(StoredTensor) all = {0};
    for (int64_t i = 0; i < dit->contents.count; i++)
        LIST_PUSH(arena, all, dit->contents.tensors[i]);
    for (int i = 0; i < 3; i++) {
        const char *weight = text_format(arena, "projectors.0.%d.weight", 2 * i);
        LIST_PUSH(arena, all, hashed_tensor(arena, weight, SHAPE(widths[i + 1], widths[i])));
        LIST_PUSH(arena, all,
                  hashed_tensor(arena, text_format(arena, "projectors.0.%d.bias", 2 * i), SHAPE(widths[i + 1])));
    }
    qsort(all.items, (size_t)all.count, sizeof *all.items, compare_names);
    return (Contents){all.items, .count = all.count};
}

/* After one step of SGD, the momentum is the gradient. */
static void check_gradients(Scratch *scratch, Contents weights, Floats recorded)
{
    const int64_t kept = 32;
    assert_true(shape_equal(recorded.shape, SHAPE(weights.count, kept)));
    Safetensors moments;
    Error error;
    assert_ok(safetensors_open(&moments, scratch_path(scratch, "run/checkpoints/latest/optimizer.safetensors"), &error),
              error);
    for (int64_t t = 0; t < weights.count; t++) {
        const StoredTensor *got =
            safetensors_find(&moments, text_format(&scratch->arena, "%s.momentum_buffer", weights.tensors[t].name));
        assert_non_null(got);
        const float *wanted = recorded.values + t * kept;
        double largest = 1e-4;
        for (int64_t k = 0; k < kept; k++)
            largest = fmax(largest, fabsf(wanted[k]));
        for (int64_t k = 0; k < kept; k++) {
            const double gradient = dtype_get(got->dtype, got->data, k * (shape_count(got->shape) - 1) / (kept - 1));
            if (!(fabs(gradient - wanted[k]) <= 1e-3 * largest))
                fail_msg("%s has a gradient of %g, and PyTorch's is %g", weights.tensors[t].name, gradient, wanted[k]);
        }
    }
    safetensors_close(&moments);
}

void check_alignment(Scratch *scratch, int layer, const char *device)
{
    static const char *const keys[] = {"loss", "align_loss", "grad_norm"};
    Arena *arena = &scratch->arena;
    Safetensors dit;
    Error error;
    copy_folder_in(scratch, "tests/recorded/dit_recipes", "dit");
    copy_in(scratch, "tests/recorded/networks/align.safetensors", "align.safetensors");
    assert_ok(safetensors_open(&dit, scratch_path(scratch, "dit/init.safetensors"), &error), error);
    const Contents weights = starting_weights(arena, &dit);
    scratch_tensors(scratch, "init.safetensors", weights.tensors, weights.count);
    FTRAIN_OK(scratch, "train", "dit/config.yaml", "run={dir: run, precision: fp32, threads: 1}", device,
              "data.path=dit/data.safetensors", "train={steps: 1, init: init.safetensors}",
              "optim={kind: sgd, momentum: 0.5, clip: 0}",
              text_format(arena, "align={encoder: dinov2, layer: %d, weight: 4}", layer));
    const Floats metrics = read_floats(scratch, "align.safetensors", text_format(arena, "%d.metrics", layer));
    for (int i = 0; i < COUNT_OF(keys); i++)
        assert_float_equal(read_metric(scratch, "run", keys[i]).items[0], metrics.values[i],
                           1e-4 * fabsf(metrics.values[i]));
    check_gradients(scratch, weights,
                    read_floats(scratch, "align.safetensors", text_format(arena, "%d.gradients", layer)));
    safetensors_close(&dit);
    remove_path(scratch, "run");
}

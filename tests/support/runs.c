/* The small configs, and the comparisons. */
#include "tests/support/runs.h"

#include "core/base/integer.h"
#include "tests/support/tiny.h"

#include <math.h>
#include <stdlib.h>

void write_small_configs(Scratch *scratch)
{
    static const struct {
        const char *kind, *keys, *shape;
    } models[] = {
        {"flow_dit", "dim: 24, layers: 4, heads: 4, expansion: 1, cond_dropout: 0.3", "[3, 2, 6]"},
        {"image_gpt", "dim: 16, layers: 4, heads: 4, vocab: 23, value_residual: true, token_noise: 0.2", "[1, 5]"},
        {"latent_dit", "dim: 16, layers: 4, heads: 4, value_residual: true, cond_dropout: 0.3", "[3, 2, 6]"},
        {"dit",
         "dim: 16, layers: 5, heads: 4, expansion: 1, cond_dropout: 0.3, norm: rms, qk_norm: true, rope: true, mlp: "
         "swiglu, "
         "value_residual: true, token_drop: 0.5, t_shift: 2",
         "[3, 2, 10]"},
        {"logistic", "relu: false", "[1, 5, 7]"},
        {"mlp", "layers: 4, expansion: 4", "[5, 9]"},
    };
    /* With the usual epsilon, Adam would turn the rounding of a gradient that should be zero into a full step. */
    for (int i = 0; i < COUNT_OF(models); i++)
        scratch_text(scratch, text_format(&scratch->arena, "%s.yaml", models[i].kind),
                     text_format(&scratch->arena,
                                 "run: {device: cpu, precision: fp32, threads: 1}\n"
                                 "model: {kind: %s, %s}\n"
                                 "data: {kind: synthetic, shape: %s, count: 17}\n"
                                 "optim: {lr: 0.02, eps: 1.0e-4, clip: 0.1, ema: 0.9}\n"
                                 "train: {batch: 12, steps: 4}\n"
                                 "checkpoint: {every: 2}\n"
                                 "validate: {every: 2}\n"
                                 "preview: {every: 4, count: 5, samplers: [{cfg: 2, steps: 2}]}\n",
                                 models[i].kind, models[i].keys, models[i].shape));
}

const char *compare_metrics(Scratch *scratch, const char *got, const char *wanted)
{
    static const struct {
        const char *key;
        double tolerance;
    } metrics[] = {{"loss", 1e-4},         {"grad_norm", 1e-3},  {"val_loss", 1e-4},
                   {"val_accuracy", 1e-4}, {"align_loss", 1e-4}, {"val_align_loss", 1e-4}};
    assert_true(read_metric(scratch, got, "loss").count > 0);
    for (int m = 0; m < COUNT_OF(metrics); m++) {
        const Series a = read_metric(scratch, got, metrics[m].key), b = read_metric(scratch, wanted, metrics[m].key);
        if (a.count > b.count || (a.count == 0) != (b.count == 0))
            return text_format(&scratch->arena, "%s logs %s %d times", got, metrics[m].key, (int)a.count);
        for (int64_t i = 0, j = b.count - a.count; i < a.count; i++, j++)
            if (!(fabs(a.items[i] - b.items[j]) <= metrics[m].tolerance * fabs(b.items[j])))
                return text_format(&scratch->arena, "%s number %d is %.8g in %s, and %.8g in %s", metrics[m].key,
                                   (int)j + 1, a.items[i], got, b.items[j], wanted);
    }
    return NULL;
}

static double largest_element(const StoredTensor *tensor)
{
    double most = 0;
    for (int64_t i = 0; i < shape_count(tensor->shape); i++)
        most = fmax(most, fabs(dtype_get(tensor->dtype, tensor->data, i)));
    return most;
}

static bool tensors_agree(const StoredTensor *got, const StoredTensor *wanted, double limit)
{
    if (!got || got->dtype != wanted->dtype || !shape_equal(got->shape, wanted->shape))
        return false;
    for (int64_t i = 0; i < shape_count(wanted->shape); i++)
        if (!(fabs(dtype_get(got->dtype, got->data, i) - dtype_get(got->dtype, wanted->data, i)) <= limit))
            return false;
    return true;
}

const char *compare_tensors(Scratch *scratch, const char *got, const char *wanted, double tolerance)
{
    Safetensors a, b;
    Error error;
    assert_ok(safetensors_open(&a, scratch_path(scratch, got), &error), error);
    assert_ok(safetensors_open(&b, scratch_path(scratch, wanted), &error), error);
    const StoredTensor *all = b.contents.tensors;
    /* A long sum that cancels to nearly nothing is judged against the file's other tensors. */
    double least = 0;
    for (int64_t i = 0; i < b.contents.count; i++)
        least = fmax(least, 1e-3 * largest_element(&all[i]));
    const char *odd = a.contents.count == b.contents.count ? NULL : "the number of tensors";
    for (int64_t i = 0; i < b.contents.count && !odd; i++)
        if (!tensors_agree(safetensors_find(&a, all[i].name), &all[i],
                           tolerance * fmax(least, largest_element(&all[i]))))
            odd = all[i].name;
    const char *disagreement =
        odd ? text_format(&scratch->arena, "%s differs between %s and %s", odd, got, wanted) : NULL;
    safetensors_close(&a);
    safetensors_close(&b);
    return disagreement;
}

const char *compare_checkpoints(Scratch *scratch, const char *got, const char *wanted)
{
    static const char *const files[] = {"model", "optimizer", "ema"};
    const char *disagreement = NULL;
    for (int i = 0; i < COUNT_OF(files) && !disagreement; i++) {
        const char *name = text_format(&scratch->arena, "checkpoints/latest/%s.safetensors", files[i]);
        const char *a = path_join(&scratch->arena, got, name), *b = path_join(&scratch->arena, wanted, name);
        if (i == 0 || scratch_has(scratch, a) || scratch_has(scratch, b))
            disagreement = compare_tensors(scratch, a, b, 1e-3);
    }
    return disagreement;
}

static const char *compare_previews(Scratch *scratch, const char *got, const char *wanted)
{
    got = path_join(&scratch->arena, got, "previews/latest.png");
    wanted = path_join(&scratch->arena, wanted, "previews/latest.png");
    if (!scratch_has(scratch, got) && !scratch_has(scratch, wanted))
        return NULL;
    const Picture a = picture_at(scratch, got), b = picture_at(scratch, wanted);
    bool same = a.width == b.width && a.height == b.height && a.channels == b.channels;
    for (int64_t i = 0; same && i < (int64_t)b.width * b.height * b.channels; i++)
        same = abs(a.pixels[i] - b.pixels[i]) <= 1;
    return same ? NULL : text_format(&scratch->arena, "%s is not like %s", got, wanted);
}

const char *compare_runs(Scratch *scratch, const char *got, const char *wanted)
{
    const char *disagreement = compare_metrics(scratch, got, wanted);
    disagreement = disagreement ? disagreement : compare_checkpoints(scratch, got, wanted);
    return disagreement ? disagreement : compare_previews(scratch, got, wanted);
}

void check_agreement(const char *disagreement, const char *file, int line)
{
    if (!disagreement)
        return;
    print_error("%s\n", disagreement);
    _fail(file, line);
}

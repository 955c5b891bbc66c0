/* Writes the tiny run's files, and reads and compares its results. */
#include "tests/support/tiny.h"

#include "core/io/checksums.h"

#include <math.h>
#include <string.h>

void tiny_data(Scratch *scratch, const char *name, const char *condition, int rows, int side)
{
    const Shape shape = SHAPE(rows, 3, side, side);
    uint8_t *pixels = ARENA_NEW(&scratch->arena, uint8_t, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        pixels[i] = (uint8_t)(i * i % 251);
    int32_t *labels = ARENA_NEW(&scratch->arena, int32_t, rows);
    float *attributes = ARENA_NEW(&scratch->arena, float, TINY_ATTRIBUTES *(int64_t)rows);
    for (int row = 0; row < rows; row++) {
        labels[row] = row % TINY_CLASSES;
        for (int bit = 0; bit < TINY_ATTRIBUTES; bit++)
            attributes[row * TINY_ATTRIBUTES + bit] = (float)(row >> bit & 1);
    }
    StoredTensor tensors[] = {{"images", DTYPE_U8, shape, pixels}, {"labels", DTYPE_I32, SHAPE(rows), labels}};
    if (condition && text_equal(condition, "cond"))
        tensors[1] = (StoredTensor){"cond", DTYPE_F32, SHAPE(rows, TINY_ATTRIBUTES), attributes};
    scratch_tensors(scratch, name, tensors, condition ? 2 : 1);
}

void tiny_setup(Scratch *scratch, const char *condition)
{
    tiny_data(scratch, "data.safetensors", condition, TINY_ROWS, TINY_SIDE);
    scratch_text(scratch, "tiny.yaml",
                 "run: {dir: run, precision: fp32, threads: 1}\n"
                 "model: {kind: flow_dit, dim: 16, layers: 1, heads: 2, expansion: 2}\n"
                 "data: {kind: tensors, path: data.safetensors}\n"
                 "optim: {lr: 0.02}\n"
                 "train: {batch: 4, steps: 6}\n"
                 "sample: {count: 6, steps: 3, cfg: 1}\n");
}

Floats read_floats(Scratch *scratch, const char *file, const char *tensor)
{
    Safetensors opened;
    Error error;
    assert_ok(safetensors_open(&opened, scratch_path(scratch, file), &error), error);
    const StoredTensor *stored = safetensors_find(&opened, tensor);
    Floats floats = {0};
    if (stored && stored->dtype == DTYPE_F32)
        floats = (Floats){stored->shape, arena_copy(&scratch->arena, stored->data, (size_t)stored_bytes(stored))};
    safetensors_close(&opened);
    assert_non_null(floats.values);
    return floats;
}

double farthest(const float *a, const float *b, int64_t count)
{
    double most = 0;
    for (int64_t i = 0; i < count; i++) {
        assert_true(isfinite(a[i]) && isfinite(b[i]));
        most = fmax(most, fabs((double)a[i] - b[i]));
    }
    return most;
}

Picture picture_at(Scratch *scratch, const char *name)
{
    Picture picture;
    Error error;
    assert_ok(picture_read(&picture, &scratch->arena, scratch_path(scratch, name), &error), error);
    return picture;
}

bool scratch_has(Scratch *scratch, const char *name)
{
    return path_is_file(scratch_path(scratch, name)) || path_is_folder(scratch_path(scratch, name));
}

char *text_of(Scratch *scratch, const char *name)
{
    return scratch_read(scratch, scratch_path(scratch, name), NULL);
}

void edit_text(Scratch *scratch, const char *name, const char *old, const char *new)
{
    const char *text = text_of(scratch, name);
    assert_contains(text, old);
    const int before = (int)(strstr(text, old) - text);
    scratch_text(scratch, name,
                 text_format(&scratch->arena, "%.*s%s%s", before, text, new, text + before + strlen(old)));
    Error error;
    const char *folder = path_parent(&scratch->arena, scratch_path(scratch, name));
    assert_ok(path_remove(path_join(&scratch->arena, folder, CHECKSUMS_FILE), &error), error);
}

void cut_in_half(Scratch *scratch, const char *name)
{
    int64_t size = 0;
    const char *bytes = scratch_read(scratch, scratch_path(scratch, name), &size);
    scratch_bytes(scratch, name, bytes, size / 2);
}

void remove_path(Scratch *scratch, const char *name)
{
    Error error;
    assert_true(scratch_has(scratch, name));
    assert_ok(path_remove(scratch_path(scratch, name), &error), error);
}

static NameList names_in(Scratch *scratch, const char *folder)
{
    NameList names;
    Error error;
    assert_ok(folder_list(&names, &scratch->arena, scratch_path(scratch, folder), &error), error);
    return names;
}

const char *listing(Scratch *scratch, const char *folder)
{
    const NameList names = names_in(scratch, folder);
    return text_join(&scratch->arena, names.items, names.count, ", ");
}

bool same_bytes(Scratch *scratch, const char *a, const char *b)
{
    int64_t a_size = 0, b_size = 0;
    const char *a_bytes = scratch_read(scratch, scratch_path(scratch, a), &a_size);
    const char *b_bytes = scratch_read(scratch, scratch_path(scratch, b), &b_size);
    return a_size == b_size && memcmp(a_bytes, b_bytes, (size_t)a_size) == 0;
}

void assert_same_files(Scratch *scratch, const char *a, const char *b)
{
    assert_string_equal(listing(scratch, a), listing(scratch, b));
    const NameList names = names_in(scratch, a);
    assert_true(names.count > 0);
    for (int64_t i = 0; i < names.count; i++)
        if (!same_bytes(scratch, path_join(&scratch->arena, a, names.items[i]),
                        path_join(&scratch->arena, b, names.items[i])))
            fail_msg("%s differs between %s and %s", names.items[i], a, b);
}

bool picture_read(Picture *out, Arena *arena, const char *path, Error *error)
{
    Mapping file;
    if (!file_map(&file, path, error))
        return false;
    const bool decoded = picture_decode(out, arena, file, error);
    file_unmap(&file);
    return decoded || error_context(error, "cannot decode %s", path);
}

void assert_as_if_unbroken(Scratch *scratch)
{
    assert_same_files(scratch, "run/checkpoints/latest", "whole/checkpoints/latest");
    const Series losses = read_metric(scratch, "run", "loss"), expected = read_metric(scratch, "whole", "loss");
    assert_int_equal(losses.count, expected.count);
    assert_memory_equal(losses.items, expected.items, (size_t)losses.count * sizeof(double));
}

void copy_in(Scratch *scratch, const char *from, const char *to)
{
    int64_t size = 0;
    const char *bytes = scratch_read(scratch, repository_path(scratch, from), &size);
    scratch_bytes(scratch, to, bytes, size);
}

void copy_folder_in(Scratch *scratch, const char *folder, const char *to)
{
    Arena *arena = &scratch->arena;
    NameList names;
    Error error;
    assert_ok(folder_list(&names, arena, repository_path(scratch, folder), &error), error);
    for (int64_t i = 0; i < names.count; i++)
        copy_in(scratch, path_join(arena, folder, names.items[i]), path_join(arena, to, names.items[i]));
}

const char *png_text(Scratch *scratch, const char *name, const char *key)
{
    int64_t size = 0;
    const char *png = scratch_read(scratch, scratch_path(scratch, name), &size);
    const char *start = text_format(&scratch->arena, "iTXt%s", key),
               *chunk = memmem(png, (size_t)size, start, strlen(start) + 1);
    assert_non_null(chunk);
    const int length = (uint8_t)chunk[-2] << 8 | (uint8_t)chunk[-1], header = (int)strlen(key) + 5;
    return text_format(&scratch->arena, "%.*s", length - header, chunk + 4 + header);
}

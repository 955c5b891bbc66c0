/* Copies the recorded pipeline, and alters the copy. */
#include "tests/support/flux.h"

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

void copy_dev_configs(Scratch *scratch)
{
    copy_folder(scratch, "scripts/gpu_bundle/flux_dev", "dev");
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

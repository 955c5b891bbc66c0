/* Checks the solver's keys against each other, and turns a picture and its mask into samples. */
#include "cmd/sample/solver.h"

#include "data/picture.h"
#include "models/pretrained/vae.h"
#include "models/solvers.h"

#include <inttypes.h>
#include <stdlib.h>

/* ---- Pictures ---- */

static bool read_picture(Picture *out, Arena *arena, const char *key, const char *path, Error *error)
{
    Mapping file = {0};
    const char *doubt = NULL;
    const bool read =
        file_map(&file, path, error) &&
        (picture_decode_with(out, &doubt, arena, file, (PictureOptions){0}, error) || error_context(error, "%s", path));
    file_unmap(&file);
    if (read && doubt)
        warning("%s: %s: %s", key, path, doubt);
    return read || error_context(error, "%s", key);
}

/* By ITU-R 601's weights. A grey pixel keeps its value. */
static int grey_of(Picture rgb, int64_t pixel)
{
    const int64_t plane = rgb.height * rgb.width;
    return (299 * rgb.pixels[pixel] + 587 * rgb.pixels[plane + pixel] + 114 * rgb.pixels[2 * plane + pixel] + 500) /
           1000;
}

static const float *image_sample(Arena *arena, Picture picture, Shape shape)
{
    picture = picture_fit(arena, picture, shape.dim[1], shape.dim[2]);
    float *sample = ARENA_NEW(arena, float, shape_count(shape));
    for (int64_t i = 0; i < shape_count(shape); i++)
        sample[i] = (float)((shape.dim[0] == 1 ? grey_of(picture, i) : picture.pixels[i]) / 127.5 - 1);
    return sample;
}

static const float *mask_sample(Arena *arena, Picture mask, Shape shape, const char *path)
{
    mask = picture_fit(arena, mask, shape.dim[1], shape.dim[2]);
    float *sample = ARENA_NEW(arena, float, shape_count(shape));
    int64_t white = 0;
    for (int64_t i = 0; i < shape_count(shape); i++) {
        sample[i] = grey_of(mask, i % (mask.height * mask.width)) >= 128;
        white += sample[i] != 0;
    }
    if (white == 0 || white == shape_count(shape))
        warning("mask: at %" PRId64 "x%" PRId64 ", %s is all %s", mask.width, mask.height, path,
                white ? "white or transparent, so nothing is kept"
                      : "black, or darker than mid grey, so nothing is drawn");
    return sample;
}

/* A latent cell is drawn afresh if any of its pixels is. */
static const float *mask_of_cells(Arena *arena, const float *mask, Shape picture, Shape latents)
{
    const int64_t zoom = picture.dim[2] / latents.dim[2], area = latents.dim[1] * latents.dim[2];
    float *cells = ARENA_NEW(arena, float, shape_count(latents));
    for (int64_t y = 0; y < picture.dim[1]; y++)
        for (int64_t x = 0; x < picture.dim[2]; x++)
            if (mask[y * picture.dim[2] + x] != 0)
                cells[y / zoom * latents.dim[2] + x / zoom] = 1;
    for (int64_t i = area; i < shape_count(latents); i++)
        cells[i] = cells[i - area];
    return cells;
}

/* The latents are zeros until they are encoded, which a plan does not need. */
static void move_to_latents(SampleOptions *options, Arena *arena, const Model *model)
{
    const Shape latents = model_sample_column(model, options).shape;
    options->pixels = options->image;
    options->pixel_mask = options->mask;
    options->image = ARENA_NEW(arena, float, shape_count(latents));
    if (options->mask)
        options->mask = mask_of_cells(arena, options->mask, model_picture_column(model, options).shape, latents);
}

static bool read_pictures(SampleOptions *options, Arena *arena, const Model *model, const SolverSettings *solver,
                          Error *error)
{
    const Column subject = (vae_of(model) ? model_picture_column : model_sample_column)(model, options);
    if (!text_equal(subject.name, "images"))
        return error_input(error,
                           "image: this model draws %s, and has no VAE to encode a picture with; name it in data.vae, "
                           "or leave image out",
                           subject.name);
    if (subject.shape.dim[0] != 1 && subject.shape.dim[0] != 3)
        return error_input(
            error, "image: this model's pictures have %" PRId64 " channels, and a file gives 1 or 3; leave it out",
            subject.shape.dim[0]);
    Picture image = {0}, mask = {0};
    if (!read_picture(&image, arena, "image", solver->image, error))
        return false;
    options->image = image_sample(arena, image, subject.shape);
    options->strength = solver->strength;
    if (!solver->mask)
        return true;
    if (!read_picture(&mask, arena, "mask", solver->mask, error))
        return false;
    /* A copy at another scale has its sides rounded, by less than a pixel. */
    if (llabs(mask.width * image.height - mask.height * image.width) >=
        int_max(int_max(mask.width, mask.height), int_max(image.width, image.height)))
        return error_input(error,
                           "mask: %s is %" PRId64 "x%" PRId64 ", and %s is %" PRId64 "x%" PRId64
                           "; give them the same proportions",
                           solver->mask, mask.width, mask.height, solver->image, image.width, image.height);
    options->mask = mask_sample(arena, mask, subject.shape, solver->mask);
    return true;
}

/* ---- Keys ---- */

static bool is_limited(const SolverSettings *solver)
{
    return solver->cfg_interval.items[0] != 0 || solver->cfg_interval.items[1] != 1;
}

static bool check_keys(const Model *model, const SolverSettings *solver, Error *error)
{
    const bool flows = model->traits.is_flow, guides = flows && model->kind->objective;
    const struct {
        const char *name;
        bool usable, set;
    } keys[] = {
        {"solver", flows, solver->kind != SOLVER_EULER},
        {"shift", flows, solver->shift != OPTION_UNSET},
        {"cfg_interval", guides, is_limited(solver)},
        {"guide", guides, solver->guide},
        {"image", flows, solver->image},
        {"strength", flows, solver->strength != 1},
        {"mask", flows, solver->mask},
    };
    for (int i = 0; i < COUNT_OF(keys); i++)
        if (keys[i].set && !keys[i].usable)
            return error_input(error, "%s cannot use %s; leave it out", model->kind->name, keys[i].name);
    if (!solver->image && (solver->mask || solver->strength != 1))
        return error_input(error, "%s needs a picture to start from; give image too, or leave it out",
                           solver->mask ? "mask" : "strength");
    const double *interval = solver->cfg_interval.items;
    return interval[0] <= interval[1] ||
           error_input(error, "cfg_interval=[%g, %g] must have the lower share of noise first; use [%g, %g]",
                       interval[0], interval[1], interval[1], interval[0]);
}

static void warn_of_idle_keys(const Model *model, const SampleOptions *options, const SolverSettings *solver)
{
    if (options->cfg == 1 && (solver->guide || is_limited(solver)))
        warning("%s does nothing at cfg=1; cfg=2 would guide", solver->guide ? "guide" : "cfg_interval");
    else if (is_limited(solver) && !flow_guides(model, options))
        warning("no step lies within cfg_interval=[%g, %g], so none is guided; widen it, or take more steps",
                options->cfg_low, options->cfg_high);
    if (solver->image && !solver->mask && solver->strength == 1)
        warning("at strength=1 nothing is left of image; lower it, or give a mask");
}

bool solver_options_read(SampleOptions *options, Arena *arena, const Model *model, const SolverSettings *solver,
                         Error *error)
{
    if (!check_keys(model, solver, error) || (solver->image && !read_pictures(options, arena, model, solver, error)))
        return false;
    if (solver->image && vae_of(model))
        move_to_latents(options, arena, model);
    options->heun = solver->kind == SOLVER_HEUN;
    options->shift = solver->shift != OPTION_UNSET ? solver->shift : options->shift;
    options->cfg_limited = is_limited(solver);
    options->cfg_low = solver->cfg_interval.items[0];
    options->cfg_high = solver->cfg_interval.items[1];
    for (int64_t i = 0; solver->guide && options->cfg != 1 && i < model->guides.count; i++)
        if (text_equal(model->guides.items[i].source, solver->guide))
            options->guide = &model->guides.items[i];
    if (!model_check_sampling(model, options, error))
        return false;
    if (solver->image && range_length(flow_steps(model, options)) <= 0)
        return error_input(error, "strength=%g leaves none of the %" PRId64 " steps; use at least %.3g, or more steps",
                           solver->strength, options->steps - options->skip_last,
                           ceil(1e3 * flow_noise_share(model, options, options->steps - options->skip_last - 1)) / 1e3);
    warn_of_idle_keys(model, options, solver);
    return true;
}

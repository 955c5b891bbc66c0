/* ftrain data: says what a data set holds, and writes it out as a model would see it. */
#include "cmd/common/encoder.h"
#include "cmd/common/networks.h"
#include "cmd/common/prepare.h"
#include "cmd/common/progress.h"
#include "cmd/common/settings.h"
#include "cmd/common/text_encoder.h"
#include "cmd/common/unread.h"
#include "cmd/sample/sink.h"
#include "core/base/escape.h"
#include "core/base/integer.h"
#include "data/latents.h"

#include <inttypes.h>
#include <string.h>

/* The metadata key by which a packed file is known. */
#define PACKED_BY "packed_by"

enum { SHEET_PICTURES = 100, BATCH_BYTES = 4 << 20 };

typedef bool TakeBatch(void *context, const Batch *batch, Error *error);

/* Every row once, in the order stored. Its progress is shown in `unit`s. */
static bool each_batch(const Dataset *dataset, const Schema *schema, const char *unit, TakeBatch *take, void *context,
                       Error *error)
{
    const int64_t rows = dataset_rows(dataset);
    int64_t row_bytes = 0;
    for (int i = 0; i < schema->column_count; i++)
        row_bytes += column_bytes(&schema->columns[i]);
    Arena arena = {0};
    Batch batch = batch_new(&arena, schema, int_min(rows, divide_up(BATCH_BYTES, int_max(row_bytes, 1))));
    Progress progress = progress_start(unit, 0, rows);
    bool good = true;
    for (; good && batch.first < rows; batch.first += batch.count) {
        batch.count = int_min(batch.count, rows - batch.first);
        good = dataset_read_rows(dataset, &batch, error) && take(context, &batch, error);
        if (good)
            progress_show(&progress, (double)(batch.first + batch.count), "");
    }
    progress_break(&progress);
    arena_free(&arena);
    return good;
}

/* ---- The report ---- */

static void print_skipped(const char *source, const char *line)
{
    Arena arena = {0};
    printf("skipped %s\n", escape_line(&arena, path_join(&arena, source, line)));
    fflush(stdout);
    arena_free(&arena);
}

static bool print_tally(Arena *arena, const Dataset *dataset, const char *name, Error *error)
{
    const Schema schema = schema_select(dataset_schema(dataset), &name, 1);
    if (schema.column_count == 0)
        return true;
    const bool classes = text_equal(name, "labels");
    const char *const *names = classes ? schema.class_names : schema.attribute_names;
    const int64_t count = classes ? schema.classes : shape_count(schema.columns[0].shape);
    int64_t *counts = ARENA_NEW(arena, int64_t, count);
    if (!dataset_tally(counts, dataset, name, error))
        return false;
    printf("%s: %" PRId64 "\n", classes ? "classes" : "attributes", count);
    for (int64_t i = 0; i < count; i++)
        printf("  %4" PRId64 "  %-24s %9" PRId64 "  %5.1f%%\n", i, names ? escape_line(arena, names[i]) : "", counts[i],
               100 * (double)counts[i] / (double)dataset_rows(dataset));
    return true;
}

static bool print_report(Arena *arena, const Dataset *dataset, DataSplit split, Error *error)
{
    const Schema *schema = dataset_schema(dataset);
    printf("%s: %" PRId64 " %s sample%s\n", escape_line(arena, schema->source), dataset_rows(dataset),
           split == DATA_TRAIN ? "training" : "validation", dataset_rows(dataset) == 1 ? "" : "s");
    for (const Column *column = schema->columns; column < schema->columns + schema->column_count; column++)
        printf("  %-8s %-4s %s\n", column->name, dtype_name(column->dtype), shape_text(column->shape).text);
    if (dataset_visits(dataset) != dataset_rows(dataset))
        printf("repeats: %" PRId64 " samples in an epoch\n", dataset_visits(dataset));
    if (dataset_cache(dataset))
        printf("cache: %s\n", escape_line(arena, dataset_cache(dataset)));
    const Views views = latents_views(dataset);
    for (int i = 0; i < views.count; i++)
        printf("cache: %s\n", escape_line(arena, latents_cache(dataset, views.items[i])->path));
    return print_tally(arena, dataset, "labels", error) && print_tally(arena, dataset, "cond", error);
}

/* The first is the empty one, which every set has. */
static void print_captions(Arena *arena, const Captions *captions)
{
    enum { MOST_SHOWN = 5 };
    const int64_t count = captions->texts.count - 1, shown = int_min(count, MOST_SHOWN);
    printf("captions: %" PRId64 " different%s\n", count, shown < count ? ", such as" : "");
    for (int64_t i = 0; i < shown; i++)
        printf("  %s\n", escape_line(arena, captions->texts.items[1 + i * count / shown]));
    for (int i = 0; i < captions->columns.column_count; i++)
        if (captions->encoded[i].cache.path)
            printf("cache: %s\n", escape_line(arena, captions->encoded[i].cache.path));
}

static bool print_reports(Arena *arena, const Dataset *dataset, DataSplit split, Error *error)
{
    for (int64_t shape = 0; shape < dataset_shape_count(dataset); shape++)
        if (!print_report(arena, dataset_of_shape(dataset, shape), split, error))
            return false;
    if (dataset_shape_count(dataset) > 1)
        printf("in all: %" PRId64 " samples of %" PRId64 " shapes\n", dataset_total_rows(dataset),
               dataset_shape_count(dataset));
    if (text_is_wanted(dataset, false))
        print_captions(arena, dataset_captions(dataset));
    return true;
}

/* ---- A packed file ---- */

static bool pack_batch(void *writer, const Batch *batch, Error *error)
{
    for (int i = 0; i < batch->schema->column_count; i++) {
        const int64_t size = shape_count(batch->schema->columns[i].shape);
        if (!safetensors_write(writer, i, batch->first * size, batch->count * size, batch->columns[i], error))
            return false;
    }
    return true;
}

static bool is_packed(const char *path, const void *context)
{
    (void)context;
    Safetensors file;
    Error unreadable;
    const bool packed = safetensors_open(&file, path, &unreadable) && safetensors_metadata(&file, PACKED_BY);
    safetensors_close(&file);
    return packed;
}

/* Pictures that have been encoded are many times the size of their latents, and only REPA needs them too. */
static Schema packed_columns(const Dataset *dataset, const Settings *settings)
{
    const Schema *all = dataset_schema(dataset);
    const bool drops_pictures = latents_views(dataset).count > 0 && !settings->align.encoder;
    const char *names[SCHEMA_MAX_COLUMNS];
    for (int i = 0; i < all->column_count; i++)
        names[i] = drops_pictures && text_equal(all->columns[i].name, "images") ? NULL : all->columns[i].name;
    return schema_select(all, names, all->column_count);
}

static bool pack(Arena *arena, const Dataset *dataset, Schema schema, const char *path, OutputRule rule, Error *error)
{
    StoredTensor tensors[SCHEMA_MAX_COLUMNS];
    Metadatum metadata[3] = {{PACKED_BY, "ftrain"}};
    Contents contents = {tensors, schema.column_count, metadata, 1};
    for (int i = 0; i < schema.column_count; i++) {
        Column *column = &schema.columns[i];
        /* Latents keep the file's scale, so that the same data.divide_by suits both. */
        column->scale = 1;
        tensors[i] =
            (StoredTensor){column->name, column->dtype, shape_prepend(dataset_rows(dataset), column->shape), NULL};
    }
    contents.metadata_count += tensors_write_names(metadata + 1, arena, &schema);
    SafetensorsWriter writer = {0};
    const OutputFile output = {"--out", path, "a set that `ftrain data` packed", .is_same_kind = is_packed};
    const bool packed = output_check(&path, arena, &rule, output, error) &&
                        folder_create(path_parent(arena, path), error) &&
                        safetensors_create(&writer, path, contents, error) &&
                        each_batch(dataset, &schema, "packing sample", pack_batch, &writer, error) &&
                        safetensors_commit(&writer, error);
    safetensors_discard(&writer);
    return packed;
}

/* ---- Pictures ---- */

static bool draw_batch(void *context, const Batch *batch, Error *error)
{
    Sink *sink = context;
    return sink->write(sink, batch, batch->columns[0], error);
}

/* Tokens are drawn as shades of grey up to the highest that the sheet has. */
static int64_t token_limit(const Batch *batch)
{
    int64_t limit = 1;
    for (int64_t i = 0; i < batch->count * shape_count(batch->schema->columns[0].shape); i++)
        limit = int_max(limit, (int64_t)((const int32_t *)batch->columns[0])[i] + 1);
    return limit;
}

static bool draw_set(Arena *arena, const Dataset *dataset, const char *path, OutputRule rule, Error *error)
{
    const Schema *all = dataset_schema(dataset);
    const char *subject = schema_find(all, "images") ? "images" : schema_find(all, "latents") ? "latents" : "indices";
    if (!schema_find(all, subject))
        return error_input(error, "%s has nothing to draw; end --out in .safetensors", all->source);
    const Schema schema = schema_select(all, (const char *[]){subject, "labels", "cond"}, 3);
    const bool sheet = !text_ends_with(path, "/");
    const Batch spread = batch_new(arena, &schema, int_min(dataset_rows(dataset), SHEET_PICTURES));
    if (!dataset_read_spread(dataset, &spread, error))
        return false;
    SinkRequest request = {.path = path,
                           .subject = schema.columns[0],
                           .conditions = &schema,
                           .count = sheet ? spread.count : dataset_rows(dataset),
                           .rule = rule};
    request.subject.limit = request.subject.dtype == DTYPE_I32 ? token_limit(&spread) : 0;
    Sink *sink = NULL;
    const bool drawn = sink_open(&sink, arena, request, error) && sink->begin(sink, error) &&
                       (sheet ? draw_batch(sink, &spread, error)
                              : each_batch(dataset, &schema, "writing picture", draw_batch, sink, error)) &&
                       sink->finish(sink, error);
    if (sink && sink->close)
        sink->close(sink);
    return drawn;
}

/* ---- The command ---- */

/* "sheet_1152x896.png", or "pictures/1152x896/". */
static const char *path_of_shape(Arena *arena, const char *path, const Dataset *samples)
{
    const Shape shape = dataset_schema(samples)->columns[0].shape;
    const char *size =
        text_format(arena, "%" PRId64 "x%" PRId64, shape_width(shape), shape.dim[int_max(0, shape.rank - 2)]);
    const char *dot = strrchr(path, '.');
    return text_ends_with(path, "/") ? text_format(arena, "%s%s/", path, size)
                                     : text_format(arena, "%.*s_%s%s", (int)(dot - path), path, size, dot);
}

static bool write_out(const Invocation *call, const Settings *settings, const Dataset *dataset, const char *out,
                      Error *error)
{
    Arena *arena = call->arena;
    const bool packs = text_ends_with(out, ".safetensors");
    const int64_t shapes = dataset_shape_count(dataset);
    if (shapes > 1 && (packs || !dataset_has_buckets(dataset)))
        return error_input(error, "%s has samples of several shapes, and --out writes a set of one; leave it out",
                           dataset_schema(dataset)->source);
    OutputRule rule = output_rule(arena, settings, invocation_flag(call, "--force"));
    /* Where the set is of another kind, its other split may still name the very file that this is to make. */
    if (!text_equal(data_kind_names[settings->data.kind], "tensors"))
        rule.inputs = (NameList){0};
    LIST_PUSH(arena, rule.inputs, dataset_schema(dataset)->source);
    for (int64_t shape = 0; shape < shapes; shape++) {
        const Dataset *samples = dataset_of_shape(dataset, shape);
        const char *path =
            shapes > 1 ? path_of_shape(arena, path_expand(arena, out), samples) : path_expand(arena, out);
        if (!(packs ? pack(arena, samples, packed_columns(samples, settings), path, rule, error)
                    : draw_set(arena, samples, path, rule, error)))
            return false;
        printf("wrote %s\n", escape_line(arena, path));
    }
    if (packs && dataset_visits(dataset) != dataset_rows(dataset))
        warning("%s has each sample once, without its repeats", out);
    if (text_ends_with(out, "/") && dataset_caption(dataset, 0))
        warning("%s has the pictures without their captions", out);
    return true;
}

static bool read_flags(DataSplit *split, const Invocation *call, Error *error)
{
    const char *name = invocation_flag(call, "--split"), *out = invocation_flag(call, "--out");
    *split = !name || text_equal(name, "train") ? DATA_TRAIN : DATA_VALIDATION;
    if (*split == DATA_VALIDATION && !text_equal(name, "val") && !text_equal(name, "validation"))
        return error_input(error, "--split is '%s'; use train or val", name);
    return !out || text_ends_with(out, ".safetensors") || text_ends_with(out, "/") || picture_can_write(out) ||
           error_input(error, "--out %s must end in .png or .jpg for a contact sheet, / for a folder, or .safetensors",
                       out);
}

static bool encode_captions(Encoder *encoder, const Settings *settings, const Dataset *dataset, Error *error)
{
    Model model;
    return !text_is_wanted(dataset, false) ||
           (settings_open_model(&model, encoder->arena, settings, dataset_schema(dataset), error) &&
            text_encode_sets(encoder, &model, settings, (Datasets){&dataset, 1, 1}, false, error));
}

static bool run_data(Invocation *call, Error *error)
{
    Settings settings;
    Networks networks;
    DataSplit split = DATA_TRAIN;
    if (!read_flags(&split, call, error) || !settings_load(&settings, call->arena, call->operand, call, error))
        return false;
    unread_warn(call, NULL);
    /* A look at the pictures should not wait for their latents. */
    const char *out = invocation_flag(call, "--out");
    const bool encodes = !out || text_ends_with(out, ".safetensors");
    if (!networks_find(&networks, call->arena, &settings, WANTS_CAPTIONS | (encodes ? WANTS_VAE : WANTS_ONLY_SIZES),
                       error) ||
        !networks_check_early(&networks, call->arena, &settings.data, call->world, error))
        return false;
    /* A packed file has one view of each picture, so no other is encoded for it. */
    if (out && networks.vae) {
        settings.data.flip = false;
        settings.data.crop = CROP_CENTER;
    }
    Encoder encoder = {call->arena, call->world, networks.vae, .hardware = &settings.run.hardware};
    /* The training set, if it is there, numbers the classes. */
    Dataset *training = NULL, *dataset = NULL;
    if (split == DATA_VALIDATION && settings.data.val_path &&
        dataset_describe(&training, &settings.data, DATA_TRAIN, error))
        settings.data.trained = dataset_schema(training);
    const bool leads = world_is_root(call->world);
    settings.data.decoding.skipped = leads ? print_skipped : NULL;
    settings.data.decoding.in_full = invocation_flag(call, "--all");
    const bool done = prepare_data(&dataset, settings.data, split, call->world, error) &&
                      (!encodes || encode_captions(&encoder, &settings, dataset, error)) &&
                      encoder_encode_set(&encoder, dataset, &settings.data, error) &&
                      (!leads || (print_reports(call->arena, dataset, split, error) &&
                                  (!out || write_out(call, &settings, dataset, out, error))));
    dataset_close(dataset);
    dataset_close(training);
    return done;
}

static const Flag data_flags[] = {
    {"--split", "NAME", .help = "train, which is the default, or val"},
    {"--out", "OUT", .help = ".png or .jpg: a contact sheet; DIR/: every picture; .safetensors: a `tensors` file"},
    {"--all", .help = "gives every skipped file a line of its own"},
    {"--force", .help = "replaces files that are in the way of --out"},
    {0},
};

const Command data_command = {
    .name = "data",
    .operand = "CONFIG",
    .summary = "Check a data set, look at it, or pack it into one file.",
    .details = "Prints which files are skipped and why, then the samples of each class or attribute.\n"
               "Pictures are decoded into data.cache, and they and captions encoded, so that training starts at once.",
    .flags = data_flags,
    .run = run_data,
    .reads = (const char *const[]){"!data.shuffle", "data.*",
                                   "model.@(kind|path|transformer|vae|clip|t5|text_tokens|classes|vocab)",
                                   "align.encoder", "parallel.offload", READS_HARDWARE, NULL},
};

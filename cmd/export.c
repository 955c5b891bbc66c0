/* ftrain export: writes a checkpoint's weights alone, as the `state_dict` of the model's PyTorch class. */
#include "cmd/common/outputs.h"
#include "cmd/common/trained.h"
#include "core/base/integer.h"
#include "core/io/weight_files.h"

#include <inttypes.h>
#include <strings.h>

#define EXPORTED_BY "exported_by"

enum { CHUNK = 1 << 14 }; /* elements */

typedef LIST(StoredTensor) Tensors;

static bool read_dtype(DType *out, const Invocation *call, Error *error)
{
    const char *name = invocation_flag(call, "--dtype");
    *out = name && strcasecmp(name, "bf16") == 0 ? DTYPE_BF16 : DTYPE_F32;
    return !name || *out == DTYPE_BF16 || strcasecmp(name, "fp32") == 0 ||
           error_input(error, "--dtype is '%s'; use fp32 or bf16", name);
}

static bool check_ending(const char *path, Error *error)
{
    return text_ends_with(path, ".safetensors") ||
           error_input(error, "an export is a safetensors file, so end %s in .safetensors", path);
}

/* The first release did not sign its exports, so one of those is known by its lone note and the model's names. */
static bool is_export(const char *path, const void *context)
{
    const Parameters *parameters = context;
    Safetensors file;
    Error unreadable;
    const bool is = safetensors_open(&file, path, &unreadable) &&
                    (safetensors_metadata(&file, EXPORTED_BY) ||
                     (file.contents.metadata_count == 1 && safetensors_metadata(&file, "format") &&
                      safetensors_find(&file, parameters->items[0].name) &&
                      safetensors_find(&file, parameters->items[parameters->count - 1].name)));
    safetensors_close(&file);
    return is;
}

static bool check_output(const char **target, const Invocation *call, const Trained *trained,
                         const Parameters *parameters, Error *error)
{
    const OutputRule rule = output_rule(call->arena, &trained->settings, invocation_flag(call, "--force"));
    return output_check(target, call->arena, &rule,
                        (OutputFile){"name", call->output, "an export", is_export, parameters}, error);
}

static bool write_tensor(const SafetensorsWriter *writer, int64_t index, const StoredTensor *tensor, DType dtype,
                         Error *error)
{
    float floats[CHUNK];
    uint16_t halves[CHUNK];
    for (int64_t first = 0; first < shape_count(tensor->shape); first += CHUNK) {
        const int64_t count = int_min(CHUNK, shape_count(tensor->shape) - first);
        dtype_to_floats(floats, tensor->dtype, (const char *)tensor->data + first * dtype_bytes(tensor->dtype), count);
        for (int64_t i = 0; dtype == DTYPE_BF16 && i < count; i++)
            halves[i] = bf16_from_float(floats[i]);
        if (!safetensors_write(writer, index, first, count, dtype == DTYPE_BF16 ? (void *)halves : floats, error))
            return false;
    }
    return true;
}

static bool write_export(Arena *arena, const char *path, const Model *model, const Parameters *parameters,
                         WeightFiles *files, DType dtype, Error *error)
{
    Extras extras = {0};
    if (model->kind->extras)
        model->kind->extras(&extras, arena, model);
    Tensors tensors = {0};
    for (int64_t i = 0; i < parameters->count; i++)
        LIST_PUSH(arena, tensors, (StoredTensor){parameters->items[i].name, dtype, parameters->items[i].shape, NULL});
    for (int64_t i = 0; i < extras.count; i++)
        LIST_PUSH(arena, tensors,
                  (StoredTensor){extras.items[i].name, dtype, extras.items[i].shape, extras.items[i].values});

    /* transformers and others look for the first before they load a file. */
    Metadatum notes[4] = {{"format", "pt"}, {EXPORTED_BY, "ftrain"}};
    const int64_t note_count = 2 + tensors_write_names(notes + 2, arena, &model->data);
    SafetensorsWriter writer = {0};
    bool written =
        folder_create(path_parent(arena, path), error) &&
        safetensors_create(&writer, path, (Contents){tensors.items, tensors.count, notes, note_count}, error);
    for (int64_t i = 0; written && i < tensors.count; i++) {
        const StoredTensor *tensor = &(StoredTensor){NULL, DTYPE_F32, tensors.items[i].shape, tensors.items[i].data};
        written = (i >= parameters->count || weight_files_read(&tensor, files, tensors.items[i].name, error)) &&
                  write_tensor(&writer, i, tensor, dtype, error);
        weight_files_forget(files);
    }
    written = written && safetensors_commit(&writer, error);
    safetensors_discard(&writer);
    return written;
}

static void describe_export(const Invocation *call, const Trained *trained, const Parameters *parameters,
                            const char *weights)
{
    note("wrote %s from %s, step %" PRId64 "\n", call->output, weights, trained->checkpoint.step);

    for (int64_t i = 0; i < parameters->count; i++)
        if (parameters->items[i].null_row)
            note("%s ends with the null class, so build the PyTorch model with %" PRId64 " classes, or %" PRId64
                 " if it adds that row itself, as SiT does\n",
                 parameters->items[i].name, trained->model.traits.classes + 1, trained->model.traits.classes);
}

/* The class is the main component's. */
static Parameters exported_parameters(Arena *arena, const Model *model)
{
    Parameters main = {0};
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].component == model->main)
            LIST_PUSH(arena, main, model->parameters.items[i]);
    return main;
}

static bool run_export(Invocation *call, Error *error)
{
    Trained trained;
    DType dtype = DTYPE_NONE;
    if (!read_dtype(&dtype, call, error) || !check_ending(call->output, error) || !trained_open(&trained, call, error))
        return false;
    if (!world_is_root(call->world))
        return true;
    const char *target = NULL;
    const Parameters exported = exported_parameters(call->arena, &trained.model);
    if (trained.model.main->frozen)
        return error_input(error, "the %s of %s is frozen, so the run has none of its weights to export",
                           trained.model.main->name, trained.folder);
    if (!check_output(&target, call, &trained, &exported, error))
        return false;
    const WeightSource source = {.path = trained_weights(call->arena, &trained),
                                 .unused = trained.model.kind->unused,
                                 .remedy = "restore the checkpoint"};
    WeightFiles files;
    const bool written = weight_files_open(&files, &trained.model.parameters, &source, error) &&
                         write_export(call->arena, target, &trained.model, &exported, &files, dtype, error);
    weight_files_close(&files);
    if (written)
        describe_export(call, &trained, &exported, source.path);
    return written;
}

static const Flag export_flags[] = {
    {"--no-ema", .key = "sample.ema", .implies = "false",
     .help = "takes the plain weights, even where there is an EMA"},
    {"--dtype", "TYPE", .help = "fp32, the default, or bf16"},
    {"--force", .help = "replaces a file that is not an earlier export"},
    {0},
};

const Command export_command = {
    .name = "export",
    .operand = "SOURCE",
    .output = "OUT",
    .summary = "Write the weights of a run or a checkpoint to a safetensors file, for PyTorch.",
    .details = "The file is the whole state_dict of the model's original class, so it loads with strict=True.",
    .flags = export_flags,
    .run = run_export,
};

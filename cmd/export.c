/* ftrain export: writes a checkpoint's weights as the `state_dict` of the model's PyTorch class, or its LoRA. */
#include "cmd/common/outputs.h"
#include "cmd/common/trained.h"
#include "cmd/common/unread.h"
#include "cmd/export/write.h"
#include "core/io/weights.h"

#include <inttypes.h>
#include <strings.h>

static bool read_dtype(DType *out, const Invocation *call, Error *error)
{
    const char *name = invocation_flag(call, "--dtype");
    *out = name && strcasecmp(name, "bf16") == 0 ? DTYPE_BF16 : DTYPE_F32;
    return !name || *out == DTYPE_BF16 || strcasecmp(name, "fp32") == 0 ||
           error_input(error, "--dtype is '%s'; use fp32 or bf16", name);
}

static bool check_operands(const Invocation *call, Error *error)
{
    if (export_has_config(call->operand))
        return error_input(error, "%s is an export already; name its run, or a checkpoint", call->operand);
    return text_ends_with(call->output, ".safetensors") ||
           error_input(error, "an export is a safetensors file, so end %s in .safetensors", call->output);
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
    OutputRule rule = output_rule(call->arena, &trained->settings, invocation_flag(call, "--force"));
    for (int64_t i = 0; i < trained->model.components.count; i++)
        if (trained->model.components.items[i]->path)
            LIST_PUSH(call->arena, rule.inputs, trained->model.components.items[i]->path);
    return output_check(target, call->arena, &rule,
                        (OutputFile){"name", call->output, "an export", is_export, parameters}, error);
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

/* The class is the main component's. A LoRA's run has only that LoRA of it, unless it is merged. */
static bool choose_parameters(Export *export, Arena *arena, const Trained *trained, Error *error)
{
    const Model *model = export->model;
    const Lora *lora = model_trained_lora(model);
    if (export->origin.merged && !lora)
        return error_input(error, "%s has no LoRA to merge, and its export is whole as it is; leave out --merge",
                           trained->folder);
    if (model->main->frozen && !lora)
        return error_input(error, "the %s of %s is frozen, so the run has none of its weights to export",
                           model->main->name, trained->folder);
    for (int64_t i = 0; i < model->parameters.count; i++)
        if (model->parameters.items[i].component == model->main &&
            model->parameters.items[i].lora == (export->origin.merged ? NULL : lora))
            LIST_PUSH(arena, export->parameters, model->parameters.items[i]);
    return true;
}

static bool check_base(Trained *trained, const Invocation *call, Error *error)
{
    WeightSource base = component_weights(trained->model.main, (uint64_t)trained->settings.run.seed);
    return trained_check_frozen(trained, call, &(WeightSources){&base, 1, 1}, error);
}

static bool run_export(Invocation *call, Error *error)
{
    Trained trained;
    Export export = {&trained.model,
                     .origin = {&trained.settings, &trained.checkpoint, .merged = invocation_flag(call, "--merge")}};
    if (!read_dtype(&export.dtype, call, error) || !check_operands(call, error) ||
        !trained_open(&trained, call, error) || !choose_parameters(&export, call->arena, &trained, error) ||
        (export.origin.merged && !check_base(&trained, call, error)))
        return false;
    if (!world_is_root(call->world))
        return true;
    const char *target = NULL;
    if (!check_output(&target, call, &trained, &export.parameters, error))
        return false;
    export.run = (WeightSource){.path = trained_weights(call->arena, &trained),
                                .seed = (uint64_t)trained.settings.run.seed,
                                .unused = trained.model.kind->unused,
                                .remedy = "restore the checkpoint"};
    export.origin.averaged = text_equal(path_name(export.run.path), EMA_FILE);
    if (!export_write(&export, call->arena, target, error))
        return false;
    describe_export(call, &trained, &export.parameters, export.run.path);
    return true;
}

static const Flag export_flags[] = {
    {"--no-ema", .key = "sample.ema", .implies = "false",
     .help = "takes the plain weights, even where there is an EMA"},
    {"--merge", .help = "of a LoRA's run: writes the whole weights, with the LoRA added to them"},
    {"--dtype", "TYPE", .help = "fp32, the default, or bf16"},
    {"--force", .help = "replaces a file that is not an earlier export"},
    {0},
};

const Command export_command = {
    .name = "export",
    .operand = "SOURCE",
    .output = "OUT",
    .summary = "Write the model of a run or a checkpoint to one safetensors file, for ftrain or PyTorch.",
    .details = "The file is the whole state_dict of the model's original class, so it loads with strict=True.\n"
               "A LoRA's run gives the LoRA, as diffusers and ComfyUI load it. The metadata has the config and the\n"
               "class names, so sample, eval and score take the file in place of its run.",
    .flags = export_flags,
    .run = run_export,
    .reads = (const char *const[]){"!sample.out", "!sample.force", "sample.*", "score.*", "data.*path", "run.precision",
                                   READS_NETWORKS, NULL},
};

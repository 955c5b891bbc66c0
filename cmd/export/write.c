/* Names an export's tensors, and converts them. */
#include "cmd/export/write.h"

#include "data/dataset.h"

enum { CHUNK = 1 << 16 }; /* elements, unless a row has more */

typedef LIST(StoredTensor) Tensors;

/* One tensor: `weights`, and `up` times `down` unless those are NULL. */
typedef struct {
    const Parameter *parameter;
    ScaledTensor weights;
    const float *down, *up; /* [rank, in] and [out, rank] */
    int64_t rank;
} Sum;

typedef struct {
    const Export *export;
    const Lora *lora;
    WeightFiles run, base;
    SafetensorsWriter writer;
} Writing;

static void add_product(float *row, const Sum *sum, int64_t number, int64_t width)
{
    for (int64_t k = 0; k < sum->rank; k++) {
        const float factor = sum->up[number * sum->rank + k], *down = sum->down + k * width;
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            row[i] += factor * down[i];
    }
}

static bool write_sum(Writing *writing, Arena *arena, int64_t index, const Sum *sum, Error *error)
{
    const Shape shape = sum->parameter->shape;
    const int64_t width = sum->rank ? shape_count(shape_tail(shape)) : 1, most = divide_up(CHUNK, width) * width;
    const bool rounds = writing->export->dtype == DTYPE_BF16;
    float *floats = ARENA_NEW(arena, float, most);
    uint16_t *halves = ARENA_NEW(arena, uint16_t, most);
    for (int64_t first = 0; first < shape_count(shape); first += most) {
        const Range elements = range_piece(first, most, shape_count(shape));
        parameter_to_floats(floats, sum->parameter, sum->weights, writing->export->run.seed, elements);
        for (int64_t at = 0; sum->rank && at < range_length(elements); at += width)
            add_product(floats + at, sum, (first + at) / width, width);
        for (int64_t i = 0; rounds && i < range_length(elements); i++)
            halves[i] = bf16_from_float(floats[i]);
        if (!safetensors_write(&writing->writer, index, first, range_length(elements), rounds ? (void *)halves : floats,
                               error))
            return false;
    }
    return true;
}

/* Other programs take no alpha from the file, so each B has the scale in it. */
static bool read_trained(ScaledTensor *out, Writing *writing, const char *name, Error *error)
{
    const bool read = weight_files_read(out, &writing->run, name, error);
    if (writing->lora && text_ends_with(name, LORA_UP ".weight"))
        out->scale *= (float)writing->lora->scale;
    return read;
}

static bool read_factor(const float **out, Writing *writing, Arena *arena, const char *layer, const char *part,
                        Error *error)
{
    ScaledTensor stored;
    if (!read_trained(&stored, writing, lora_parameter_name(arena, writing->lora, layer, part), error))
        return false;
    float *floats = ARENA_NEW(arena, float, shape_count(stored.tensor->shape));
    scaled_to_floats(floats, stored, 0, shape_count(stored.tensor->shape));
    *out = floats;
    return true;
}

static bool read_sum(Sum *sum, Writing *writing, Arena *arena, Error *error)
{
    if (!writing->export->origin.merged)
        return read_trained(&sum->weights, writing, sum->parameter->name, error);
    const char *layer = lora_layer_of(arena, sum->parameter);
    sum->rank = layer ? lora_rank(writing->lora, layer) : 0;
    return weight_files_read(&sum->weights, &writing->base, sum->parameter->name, error) &&
           (sum->rank == 0 || (read_factor(&sum->down, writing, arena, layer, LORA_DOWN, error) &&
                               read_factor(&sum->up, writing, arena, layer, LORA_UP, error)));
}

static bool write_tensor(Writing *writing, int64_t index, const StoredTensor *listed, Error *error)
{
    const Parameters *parameters = &writing->export->parameters;
    const bool is_extra = index >= parameters->count;
    const StoredTensor extra = {listed->name, DTYPE_F32, listed->shape, listed->data};
    Sum sum = {is_extra ? &(Parameter){.shape = listed->shape} : &parameters->items[index], .weights = {&extra, 1}};
    Arena arena = {0};
    const bool written =
        (is_extra || read_sum(&sum, writing, &arena, error)) && write_sum(writing, &arena, index, &sum, error);
    weight_files_forget(&writing->run);
    weight_files_forget(&writing->base);
    arena_free(&arena);
    return written;
}

static bool write_file(Writing *writing, Arena *arena, const char *path, Error *error)
{
    const Export *export = writing->export;
    const Model *model = export->model;
    const bool is_lora = writing->lora && !export->origin.merged;
    /* A pipeline's LoRA says which of its networks each layer is in. */
    const char *prefix = is_lora && model->kind->pretrained ? text_format(arena, "%s.", model->main->name) : "";
    Extras extras = {0};
    if (model->kind->extras && !is_lora)
        model->kind->extras(&extras, arena, model);
    Tensors tensors = {0};
    for (const Parameter *own = export->parameters.items; own < export->parameters.items + export->parameters.count;
         own++)
        LIST_PUSH(arena, tensors,
                  (StoredTensor){text_format(arena, "%s%s", prefix, own->name), export->dtype, own->shape, NULL});
    for (int64_t i = 0; i < extras.count; i++)
        LIST_PUSH(arena, tensors,
                  (StoredTensor){extras.items[i].name, export->dtype, extras.items[i].shape, extras.items[i].values});

    /* transformers and others look for the first before they load a file. */
    Metadata notes = {0};
    LIST_PUSH(arena, notes, (Metadatum){"format", "pt"});
    LIST_PUSH(arena, notes, (Metadatum){EXPORTED_BY, "ftrain"});
    Metadatum names[2];
    for (int64_t i = is_lora ? 0 : tensors_write_names(names, arena, &model->data); i-- > 0;)
        LIST_PUSH(arena, notes, names[i]);
    bool written = export_metadata(&notes, arena, export->origin, error) &&
                   folder_create(path_parent(arena, path), error) &&
                   safetensors_create(&writing->writer, path,
                                      (Contents){tensors.items, tensors.count, notes.items, notes.count}, error);
    for (int64_t i = 0; written && i < tensors.count; i++)
        written = write_tensor(writing, i, &tensors.items[i], error);
    return written && safetensors_commit(&writing->writer, error);
}

bool export_write(const Export *export, Arena *arena, const char *path, Error *error)
{
    const Model *model = export->model;
    const WeightSource base = component_weights(model->main, export->run.seed);
    Writing writing = {export, .lora = model_trained_lora(model)};
    const bool written =
        weight_files_open(&writing.run, &model->parameters, &export->run, error) &&
        (!export->origin.merged || weight_files_open(&writing.base, &model->parameters, &base, error)) &&
        write_file(&writing, arena, path, error);
    safetensors_discard(&writing.writer);
    weight_files_close(&writing.run);
    weight_files_close(&writing.base);
    return written;
}

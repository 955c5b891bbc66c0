/* Pairs fp8 weights with their scales, and cuts fused layers apart. */
#include "core/io/weight_unpack.h"

#include "core/base/names.h"

#include <jansson.h>
#include <string.h>

/* What follows a name's last dot. */
static const char *ending_of(const char *name)
{
    return strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
}

/* ---- Scales ---- */

static const char *check_format(Arena *arena, const json_t *description)
{
    static const char *const known[] = {"float8_e4m3fn", "float8_e5m2", NULL};
    const char *format =
        json_string_value(json_is_object(description) ? json_object_get(description, "format") : description);
    return format && name_is_among(format, known)
               ? NULL
               : text_format(arena, "it is quantised as %s, which ftrain does not read; use an fp8 or a wider file",
                             format ? format : "something unnamed");
}

/* `note` is a tensor beside the weight. */
static void apply_note(WeightEntry *weight, Arena *arena, const WeightEntry *note)
{
    const StoredTensor *tensor = note->tensor;
    const char *problem = NULL;
    if (!tensor->data || note->problem) {
        problem = "its scale cannot be read";
    } else if (text_equal(ending_of(note->name), "comfy_quant")) {
        json_t *description = json_loadb(tensor->data, (size_t)stored_bytes(tensor), 0, NULL);
        problem = check_format(arena, description);
        json_decref(description);
    } else {
        weight->scale = shape_count(tensor->shape) == 1 ? (float)dtype_get(tensor->dtype, tensor->data, 0) : NAN;
        if (!isnormal(weight->scale))
            problem = text_format(arena,
                                  "'%s' is not one finite number other than 0; use a file with a scale for each "
                                  "layer, or a wider one",
                                  note->name);
    }
    weight->problem = problem && !weight->problem ? problem : weight->problem;
}

/* The header may name a layer without the prefix that its tensors have. */
static void apply_header(WeightFiles *files, const char *text)
{
    json_t *top = json_loads(text, 0, NULL), *description = NULL;
    const char *layer = NULL;
    json_object_foreach (json_object_get(top, "layers"), layer, description) {
        const char *problem = check_format(&files->arena, description);
        const char *name = text_format(&files->arena, "%s.weight", layer);
        for (int64_t i = 0; problem && i < files->stored.count; i++)
            if (text_ends_with(files->stored.items[i].name, name))
                files->stored.items[i].problem = problem;
    }
    json_decref(top);
}

void weights_take_scales(WeightFiles *files)
{
    static const char *const notes[] = {"scale_weight", "weight_scale", "comfy_quant", NULL};
    /* These matter only where the products are in fp8 too. */
    static const char *const idle[] = {"scale_input", "input_scale", NULL};
    Arena *arena = &files->arena;
    WeightEntry *entries = files->stored.items;
    const int64_t count = files->stored.count;
    const char **names = ARENA_NEW(arena, const char *, count);
    bool has_fp8 = false;
    for (int64_t i = 0; i < count; i++) {
        names[i] = entries[i].name;
        has_fp8 |= entries[i].tensor->dtype == DTYPE_F8_E4M3 || entries[i].tensor->dtype == DTYPE_F8_E5M2;
    }
    const Occurrences index = names_count(arena, names, count);
    bool *dropped = ARENA_NEW(arena, bool, count);
    for (int64_t i = 0; i < count; i++) {
        const char *ending = ending_of(names[i]);
        dropped[i] = text_equal(ending, "scaled_fp8");
        if (!name_is_among(ending, notes) && !name_is_among(ending, idle))
            continue;
        const Occurrence *weight =
            occurrences_find(&index, text_format(arena, "%.*sweight", (int)(ending - names[i]), names[i]));
        /* Where nothing is quantised, it may be a parameter that has such a name. */
        dropped[i] = weight && (has_fp8 || dtype_bytes(entries[weight->first].tensor->dtype) == 1);
        if (dropped[i] && name_is_among(ending, notes))
            apply_note(&entries[weight->first], arena, &entries[i]);
    }
    files->stored.count = 0;
    for (int64_t i = 0; i < count; i++)
        if (!dropped[i])
            entries[files->stored.count++] = entries[i];
    for (int64_t i = 0; i < files->shards.count; i++)
        if (safetensors_metadata(&files->shards.items[i], "_quantization_metadata"))
            apply_header(files, safetensors_metadata(&files->shards.items[i], "_quantization_metadata"));
}

/* ---- Fused layers ---- */

Range piece_rows(LayerPiece piece, int64_t rows)
{
    const int64_t each = rows % (piece.parts << piece.swaps_halves) == 0 ? rows / piece.parts : 0;
    return (Range){piece.begin * each, piece.end * each};
}

WeightEntry weight_entry_piece(Arena *arena, WeightEntry entry, LayerPiece piece)
{
    const Shape whole = entry.tensor->shape;
    const Range rows = piece_rows(piece, whole.dim[0]);
    /* Then it is left whole, to be refused for its shape. */
    if (range_length(rows) == 0)
        return entry;
    StoredTensor *part = arena_copy(arena, entry.tensor, sizeof *part);
    part->shape = shape_with(whole, 0, range_length(rows));
    entry.tensor = part;
    entry.first = rows.begin * shape_span(whole, 1, whole.rank);
    entry.swaps_halves = piece.swaps_halves;
    return entry;
}

static void add_pieces(WeightFiles *files, const Component *component, WeightEntry entry)
{
    Arena *arena = &files->arena;
    const char *name = entry.name, *ending = ending_of(name);
    /* The layer's name may follow any prefix. */
    for (const char *layer = name; layer < ending; layer = strchr(layer, '.') + 1) {
        const LayerPieces pieces =
            component->unfuse(arena, text_format(arena, "%.*s", (int)(ending - 1 - layer), layer));
        for (int64_t i = 0; i < pieces.count; i++) {
            entry.name = text_format(arena, "%.*s%s.%s", (int)(layer - name), name, pieces.items[i].layer,
                                     text_equal(ending, "scale") ? "weight" : ending);
            LIST_PUSH(arena, files->stored, weight_entry_piece(arena, entry, pieces.items[i]));
        }
        if (pieces.count > 0)
            return;
    }
    LIST_PUSH(arena, files->stored, entry);
}

void weights_unfuse(WeightFiles *files, const Component *component)
{
    const int64_t count = files->stored.count;
    const WeightEntry *entries = arena_copy(&files->arena, files->stored.items, (size_t)count * sizeof *entries);
    files->stored.count = 0;
    for (int64_t i = 0; i < count; i++)
        add_pieces(files, component, entries[i]);
}

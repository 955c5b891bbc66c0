/* Sorts a LoRA file's tensors by layer, finds each layer in the model, and works out its scale. Names are compared with
 * underscores for dots, since kohya's have lost theirs. */
#include "core/io/lora_file.h"

#include "core/base/names.h"
#include "core/io/weight_unpack.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <jansson.h>
#include <regex.h>
#include <string.h>

typedef enum { PART_DOWN, PART_UP, PART_ALPHA, PART_COUNT } LoraPart;

/* The tensors whose names differ only in their endings. */
typedef struct {
    const char *stem;
    const WeightEntry *parts[PART_COUNT];
} Module;

typedef struct {
    LoraFile *file;
    Arena *arena;
    const char *path;
    const Parameters *parameters;
    Occurrences layers; /* each parameter's layer, with underscores; "" if it has none */
    LIST(const Component *) components;
    bool *adapted;    /* by parameter */
    json_t *config;   /* PEFT's, or NULL */
    NameList strange; /* tensors that are no A, B or alpha */
    NameList foreign; /* stems that are no layer of the model */
} Reading;

static const char *underscored(Arena *arena, const char *name)
{
    char *copy = text_copy(arena, name);
    for (char *dot = copy; (dot = strchr(dot, '.'));)
        *dot = '_';
    return copy;
}

/* ---- The file's modules ---- */

/* NULL for a name with none of the endings. */
static const char *stem_of(LoraPart *part, Arena *arena, const char *name)
{
    static const char *const endings[][PART_COUNT] = {
        {".lora_A.weight", ".lora_B.weight", ".alpha"},
        {".lora_down.weight", ".lora_up.weight"},
        {".lora_A.default.weight", ".lora_B.default.weight"},
        {".lora.down.weight", ".lora.up.weight"},
        {".lora_linear_layer.down.weight", ".lora_linear_layer.up.weight"},
        {".down.weight", ".up.weight"}};
    for (int i = 0; i < COUNT_OF(endings); i++)
        for (*part = 0; *part < PART_COUNT && endings[i][*part]; ++*part)
            if (text_ends_with(name, endings[i][*part]))
                return text_format(arena, "%.*s", (int)(strlen(name) - strlen(endings[i][*part])), name);
    return NULL;
}

/* Returns one for each tensor, of which only the first with each stem is filled in. */
static Module *find_modules(Reading *reading)
{
    const WeightFiles *files = &reading->file->files;
    const int64_t count = files->stored.count;
    const char **stems = ARENA_NEW(reading->arena, const char *, count);
    LoraPart *parts = ARENA_NEW(reading->arena, LoraPart, count);
    for (int64_t i = 0; i < count; i++) {
        const char *stem = stem_of(&parts[i], reading->arena, files->stored.items[i].name);
        stems[i] = stem ? stem : "";
    }
    const Occurrences index = names_count(reading->arena, stems, count);
    Module *modules = ARENA_NEW(reading->arena, Module, count);
    for (int64_t i = 0; i < count; i++) {
        Module *module = &modules[occurrences_find(&index, stems[i])->first];
        if (!*stems[i] || module->parts[parts[i]]) {
            LIST_PUSH(reading->arena, reading->strange, files->stored.items[i].name);
            continue;
        }
        module->stem = stems[i];
        module->parts[parts[i]] = &files->stored.items[i];
    }
    return modules;
}

/* ---- Their layers in the model ---- */

/* -1 if there is none. */
static int64_t find_weight(const Reading *reading, const Component *component, const char *layer)
{
    const Occurrence *found = occurrences_find(
        &reading->layers, underscored(reading->arena, text_format(reading->arena, "%s%s", component->prefix, layer)));
    return found && *layer ? found->first : -1;
}

/* None unless the component has them all. */
static LayerPieces pieces_in(const Reading *reading, const Component *component, const char *name)
{
    Arena *arena = reading->arena;
    const char *inner = underscored(arena, component->file_prefix ? component->file_prefix : "");
    name += text_starts_with(name, inner) ? strlen(inner) : 0;
    LayerPieces pieces = component->unfuse ? component->unfuse(arena, name) : (LayerPieces){0};
    if (pieces.count == 0)
        LIST_PUSH(arena, pieces, (LayerPiece){name, .end = 1, .parts = 1});
    for (int64_t i = 0; i < pieces.count; i++)
        if (find_weight(reading, component, pieces.items[i].layer) < 0)
            return (LayerPieces){0};
    return pieces;
}

static LayerPieces find_pieces(const Component **owner, const Reading *reading, const char *stem)
{
    static const char *const usual[] = {"",
                                        "transformer_",
                                        "lora_unet_",
                                        "lora_transformer_",
                                        "diffusion_model_",
                                        "base_model_model_",
                                        "transformer_base_model_model_",
                                        "lycoris_",
                                        NULL};
    const char *name = underscored(reading->arena, stem);
    for (int64_t i = 0; i < reading->components.count; i++) {
        *owner = reading->components.items[i];
        for (const char *const *prefix = (*owner)->main ? usual : (*owner)->lora_prefixes; prefix && *prefix;
             prefix++) {
            const LayerPieces pieces =
                text_starts_with(name, *prefix) ? pieces_in(reading, *owner, name + strlen(*prefix)) : (LayerPieces){0};
            if (pieces.count > 0)
                return pieces;
        }
    }
    return (LayerPieces){0};
}

/* ---- Scales ---- */

/* diffusers keeps it in the header, with each network's name before its keys, and PEFT in a file beside the weights. */
static bool read_config(Reading *reading, Error *error)
{
    const WeightFiles *files = &reading->file->files;
    const char *text = files->shards.count ? safetensors_metadata(files->shards.items, "lora_adapter_metadata") : NULL;
    const char *beside = path_join(reading->arena, path_parent(reading->arena, reading->path), PEFT_CONFIG);
    reading->file->passes_over_config =
        !text && path_is_file(beside) && !text_starts_with(path_name(reading->path), PEFT_WEIGHTS);
    if (!text && (!path_is_file(beside) || reading->file->passes_over_config))
        return true;
    reading->config = text ? json_loads(text, 0, NULL) : json_load_file(beside, 0, NULL);
    return json_is_object(reading->config) || error_input(error, "%s is damaged, so the LoRA's alpha is unknown",
                                                          text ? "its lora_adapter_metadata" : beside);
}

static json_t *config_value(const Reading *reading, const char *stem, const char *key)
{
    json_t *own =
        json_object_get(reading->config, text_format(reading->arena, "%.*s.%s", (int)strcspn(stem, "."), stem, key));
    return own ? own : json_object_get(reading->config, key);
}

/* As PEFT matches the keys of an alpha_pattern, which are Python's regular expressions. */
static bool match_pattern(bool *matches, Arena *arena, const char *pattern, const char *layer, Error *error)
{
    /* Most are plain names, and a file may have hundreds. */
    *matches = false;
    if (!strpbrk(pattern, "^$*+?[(|\\") && !strstr(layer, pattern))
        return true;
    const char *posix = pattern;
    for (const char *digit; (digit = strstr(posix, "\\d"));)
        posix = text_format(arena, "%.*s[0-9]%s", (int)(digit - posix), posix, digit + 2);
    /* Of Python's other forms, POSIX would take some for plain letters. */
    const bool is_foreign = fnmatch("*\\\\[ADZ]*", posix, 0) == 0 || strstr(posix, "[[0-9]");
    regex_t regex;
    if (is_foreign || regcomp(&regex, text_format(arena, "(^|\\.)(%s)$", posix), REG_EXTENDED | REG_NOSUB) != 0)
        return error_input(error, "'%s' in its alpha_pattern is not understood; write it as a POSIX regular expression",
                           pattern);
    *matches = regexec(&regex, layer, 0, NULL, 0) == 0;
    regfree(&regex);
    return true;
}

static bool configured_scale(LoraLayer *layer, const Reading *reading, const char *stem, const char *name, Error *error)
{
    const json_t *alpha = config_value(reading, stem, "lora_alpha");
    json_t *patterns = config_value(reading, stem, "alpha_pattern");
    bool matches = false;
    for (void *at = json_object_iter(patterns); at && !matches; at = json_object_iter_next(patterns, at)) {
        if (!match_pattern(&matches, reading->arena, json_object_iter_key(at), name, error))
            return false;
        alpha = matches ? json_object_iter_value(at) : alpha;
    }
    const double rank = (double)layer->adapted.rank;
    const bool stabilised = json_is_true(config_value(reading, stem, "use_rslora"));
    layer->scale = json_is_number(alpha) ? json_number_value(alpha) / (stabilised ? sqrt(rank) : rank) : 1;
    return true;
}

static bool find_scale(LoraLayer *layer, const Reading *reading, const Module *module, const char *own_name,
                       Error *error)
{
    const double rank = (double)layer->adapted.rank;
    ScaledTensor alpha;
    if (!weight_entry_read(&alpha, &reading->file->files, module->parts[PART_ALPHA], error))
        return false;
    if (!alpha.tensor)
        return configured_scale(layer, reading, module->stem, own_name, error);
    const bool is_number = shape_count(alpha.tensor->shape) == 1;
    layer->scale = is_number ? dtype_get(alpha.tensor->dtype, alpha.tensor->data, 0) / rank : NAN;
    return isfinite(layer->scale) || error_input(error, "the alpha of '%s' is not one finite number", module->stem);
}

/* ---- Checks ---- */

static bool check_tensors(const Module *module, Error *error)
{
    for (LoraPart part = 0; part < PART_COUNT; part++) {
        const WeightEntry *entry = module->parts[part];
        if (!entry && part != PART_ALPHA)
            return error_input(error, "'%s' has no %s matrix; the file is incomplete", module->stem,
                               part == PART_DOWN ? "A (down)" : "B (up)");
        if (entry && entry->problem)
            return error_input(error, "tensor '%s': %s", entry->name, entry->problem);
        if (part != PART_ALPHA && (!dtype_is_float(entry->tensor->dtype) || entry->tensor->shape.rank < 2 ||
                                   shape_count(entry->tensor->shape) == 0))
            return error_input(error, "'%s' is %s %s, and not a matrix of real numbers", entry->name,
                               dtype_name(entry->tensor->dtype), shape_text(entry->tensor->shape).text);
    }
    return true;
}

static bool add_layer(Reading *reading, const Module *module, const Component *owner, LayerPiece piece, Error *error)
{
    const int64_t index = find_weight(reading, owner, piece.layer);
    const Parameter *weight = &reading->parameters->items[index];
    const Shape down = module->parts[PART_DOWN]->tensor->shape, up = module->parts[PART_UP]->tensor->shape;
    const char *name = lora_layer_of(reading->arena, weight);
    LoraLayer layer = {{name, down.dim[0]}, module->parts[PART_DOWN], module->parts[PART_UP], .piece = piece};
    if (shape_count(shape_tail(down)) != shape_count(shape_tail(weight->shape)) ||
        shape_count(shape_tail(up)) != down.dim[0] ||
        range_length(piece_rows(piece, up.dim[0])) != weight->shape.dim[0])
        return error_input(error,
                           "'%s' has an A of %s and a B of %s, which do not fit the model's %s of %s; this LoRA is "
                           "for another model",
                           module->stem, shape_text(down).text, shape_text(up).text, weight->name,
                           shape_text(weight->shape).text);
    if (reading->adapted[index])
        return error_input(error, "it has %s twice, the second time as '%s'; keep one", name, module->stem);
    reading->adapted[index] = true;
    if (!find_scale(&layer, reading, module, name + strlen(owner->prefix), error))
        return false;
    LIST_PUSH(reading->arena, reading->file->layers, layer);
    return true;
}

static bool add_module(Reading *reading, const Module *module, Error *error)
{
    const Component *owner = NULL;
    const LayerPieces pieces = find_pieces(&owner, reading, module->stem);
    if (pieces.count == 0) {
        LIST_PUSH(reading->arena, reading->foreign, module->stem);
        return true;
    }
    bool added = check_tensors(module, error);
    for (int64_t i = 0; added && i < pieces.count; i++)
        added = add_layer(reading, module, owner, pieces.items[i], error);
    return added;
}

static bool read_layers(Reading *reading, Error *error)
{
    enum { MOST_SHOWN = 3 };
    const int64_t count = reading->file->files.stored.count;
    const Module *modules = find_modules(reading);
    if (reading->strange.count == count)
        return error_input(error, "it is no LoRA: none of its %" PRId64 " tensors is a lora_A or a lora_down%s%s",
                           count, count ? "; one is " : "", count ? reading->strange.items[0] : "");
    if (reading->strange.count)
        return error_input(error,
                           "%" PRId64 " of its %" PRId64 " tensors are no A, B or alpha of a LoRA, and would be "
                           "left out: %s. DoRA, LoKr, LoHa and whole differences are not supported",
                           reading->strange.count, count,
                           names_brief(reading->arena, reading->strange.items, reading->strange.count, MOST_SHOWN));
    int64_t layers = 0;
    for (const Module *module = modules; module < modules + count; module++) {
        layers += module->stem != NULL;
        if (module->stem && !add_module(reading, module, error))
            return false;
    }
    return reading->foreign.count == 0 ||
           error_input(error,
                       "it is a LoRA for another model: %" PRId64 " of its %" PRId64 " layers are not in this one: %s",
                       reading->foreign.count, layers,
                       names_brief(reading->arena, reading->foreign.items, reading->foreign.count, MOST_SHOWN));
}

static void index_model(Reading *reading)
{
    const Parameters *parameters = reading->parameters;
    const char **names = ARENA_NEW(reading->arena, const char *, parameters->count);
    for (int64_t i = 0; i < parameters->count; i++) {
        const Parameter *parameter = &parameters->items[i];
        const char *layer = lora_layer_of(reading->arena, parameter);
        names[i] = underscored(reading->arena, layer ? layer : "");
        if (i == 0 || parameter->component != parameter[-1].component)
            LIST_PUSH(reading->arena, reading->components, parameter->component);
    }
    reading->layers = names_count(reading->arena, names, parameters->count);
    reading->adapted = ARENA_NEW(reading->arena, bool, parameters->count);
}

bool lora_file_open(LoraFile *out, const Parameters *parameters, const char *path, Error *error)
{
    *out = (LoraFile){0};
    if (!weight_files_list(&out->files, path, error))
        return false;
    Reading reading = {out, &out->files.arena, path, .parameters = parameters};
    index_model(&reading);
    const bool fits = read_config(&reading, error) && read_layers(&reading, error);
    json_decref(reading.config);
    return fits || error_context(error, "%s", path);
}

void lora_file_close(LoraFile *file)
{
    weight_files_close(&file->files);
}

/* ---- Reading ---- */

static bool read_rows(StoredTensor *out, Arena *arena, WeightFiles *files, WeightEntry entry, double factor,
                      Error *error)
{
    ScaledTensor stored;
    if (!weight_entry_read(&stored, files, &entry, error))
        return false;
    const Shape shape = stored.tensor->shape;
    float *floats = ARENA_NEW(arena, float, shape_count(shape));
    stored.scale *= (float)factor;
    scaled_to_floats(floats, stored, 0, shape_count(shape));
    *out = (StoredTensor){entry.name, DTYPE_F32, SHAPE(shape.dim[0], shape_count(shape_tail(shape))), floats};
    return true;
}

bool lora_file_read(StoredTensor *down, StoredTensor *up, Arena *arena, LoraFile *file, const LoraLayer *layer,
                    double factor, Error *error)
{
    return read_rows(down, arena, &file->files, *layer->down, 1, error) &&
           read_rows(up, arena, &file->files, weight_entry_piece(arena, *layer->up, layer->piece),
                     layer->scale * factor, error);
}

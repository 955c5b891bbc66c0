/* The safetensors header, read and written with Jansson. */
#include "core/io/safetensors.h"

#include "core/base/integer.h"

#include <assert.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian, and is used in place");

enum { LENGTH_BYTES = 8, MAX_HEADER_BYTES = 100000000, WIDEST_ELEMENT = 8 };
/* A parsed value takes up to a hundred times its text. This many are enough for over 100,000 tensors. */
enum { MAX_HEADER_VALUES = 1000000 };
static const char metadata_key[] = "__metadata__";

int64_t stored_bytes(const StoredTensor *tensor)
{
    return shape_count(tensor->shape) * dtype_bytes(tensor->dtype);
}

/* Reading */

static bool is_count(const json_t *value)
{
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static bool parse_shape(StoredTensor *tensor, const json_t *extents, Error *error)
{
    if (!json_is_array(extents))
        return error_input(error, "it has no shape");
    if (json_array_size(extents) > SHAPE_MAX_RANK)
        return error_input(error, "it has %zu axes, and the most is %d", json_array_size(extents), SHAPE_MAX_RANK);
    tensor->shape.rank = (int64_t)json_array_size(extents);
    int64_t bound = WIDEST_ELEMENT;
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++) {
        const json_t *extent = json_array_get(extents, (size_t)axis);
        if (!is_count(extent))
            return error_input(error, "its shape is not a list of counts");
        tensor->shape.dim[axis] = json_integer_value(extent);
        /* An extent of 0 must not hide others whose product overflows. */
        if (__builtin_mul_overflow(bound, int_max(tensor->shape.dim[axis], 1), &bound))
            return error_input(error, "its shape is too large");
    }
    return true;
}

/* `body` is all of the file after the header. */
static bool parse_tensor(StoredTensor *tensor, const json_t *entry, Mapping body, Error *error)
{
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (!dtype)
        return error_input(error, "it has no dtype");
    tensor->dtype = dtype_from_name(dtype);
    if (tensor->dtype && !parse_shape(tensor, json_object_get(entry, "shape"), error))
        return false;

    const json_t *offsets = json_object_get(entry, "data_offsets");
    if (json_array_size(offsets) != 2 || !is_count(json_array_get(offsets, 0)) || !is_count(json_array_get(offsets, 1)))
        return error_input(error, "its data_offsets are not two counts");
    const Range bytes = {json_integer_value(json_array_get(offsets, 0)),
                         json_integer_value(json_array_get(offsets, 1))};
    if (!tensor->dtype)
        *tensor = (StoredTensor){tensor->name, DTYPE_U8, SHAPE(int_max(0, range_length(bytes))), NULL};
    if (bytes.end - bytes.begin != stored_bytes(tensor))
        return error_input(error, "%s %s takes %" PRId64 " bytes, but its data_offsets span %" PRId64, dtype,
                           shape_text(tensor->shape).text, stored_bytes(tensor), bytes.end - bytes.begin);
    if (bytes.end > body.size)
        return error_input(error,
                           "the file is truncated, and lacks %" PRId64 " bytes or more; copy or download it again",
                           bytes.end - body.size);
    tensor->data = body.bytes + bytes.begin;
    return true;
}

static bool parse_metadata(Safetensors *file, json_t *object, Error *error)
{
    if (object && !json_is_null(object) && !json_is_object(object))
        return error_input(error, "%s is not a map", metadata_key);
    Metadatum *metadata = ARENA_NEW(&file->arena, Metadatum, json_object_size(object));
    file->contents.metadata = metadata;
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (object, key, value) {
        if (!json_is_string(value))
            return error_input(error, "'%s' in %s is not a string", key, metadata_key);
        metadata[file->contents.metadata_count++] =
            (Metadatum){text_copy(&file->arena, key), text_copy(&file->arena, json_string_value(value))};
    }
    return true;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const StoredTensor *)a)->name, ((const StoredTensor *)b)->name);
}

/* An empty tensor goes before a full one that starts at the same byte. */
static int compare_places(const void *a, const void *b)
{
    const StoredTensor *left = a, *right = b;
    const int64_t gap = (const uint8_t *)left->data - (const uint8_t *)right->data;
    const int64_t order = gap ? gap : stored_bytes(left) - stored_bytes(right);
    return (order > 0) - (order < 0);
}

/* The format has every byte of the body belong to exactly one tensor. Reorders the tensors. */
static bool check_cover(StoredTensor *tensors, int64_t count, Mapping body, Error *error)
{
    qsort(tensors, (size_t)count, sizeof *tensors, compare_places);
    for (int64_t i = 1; i < count; i++)
        if ((const uint8_t *)tensors[i].data - (const uint8_t *)tensors[i - 1].data < stored_bytes(&tensors[i - 1]))
            return error_input(error, "tensors '%s' and '%s' overlap; the file is damaged, so save it again",
                               tensors[i - 1].name, tensors[i].name);
    int64_t spare = body.size;
    for (int64_t i = 0; i < count; i++)
        spare -= stored_bytes(&tensors[i]);
    if (spare)
        return error_input(error, "%" PRId64 " bytes belong to no tensor; the file is damaged, so save it again",
                           spare);
    return true;
}

static bool parse_header(Safetensors *file, json_t *header, Mapping body, Error *error)
{
    StoredTensor *tensors = ARENA_NEW(&file->arena, StoredTensor, json_object_size(header));
    int64_t count = 0;
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach (header, name, entry) {
        if (text_equal(name, metadata_key))
            continue;
        tensors[count].name = text_copy(&file->arena, name);
        if (!parse_tensor(&tensors[count++], entry, body, error))
            return error_context(error, "tensor '%s'", name);
    }
    if (!check_cover(tensors, count, body, error))
        return false;
    qsort(tensors, (size_t)count, sizeof *tensors, compare_names);
    StoredTensor *unread = ARENA_NEW(&file->arena, StoredTensor, count);
    Metadatum *types = ARENA_NEW(&file->arena, Metadatum, count);
    file->contents = (Contents){.tensors = tensors};
    file->unread = (Contents){.tensors = unread, .metadata = types};
    for (int64_t i = 0; i < count; i++) {
        const char *dtype = json_string_value(json_object_get(json_object_get(header, tensors[i].name), "dtype"));
        if (dtype_from_name(dtype)) {
            tensors[file->contents.count++] = tensors[i];
        } else {
            types[file->unread.metadata_count++] = (Metadatum){tensors[i].name, text_copy(&file->arena, dtype)};
            unread[file->unread.count++] = tensors[i];
        }
    }
    return parse_metadata(file, json_object_get(header, metadata_key), error);
}

/* Every value but the first follows a comma or an opening bracket. */
static bool has_too_many_values(const uint8_t *text, uint64_t length)
{
    int64_t values = 0;
    bool quoted = false;
    for (uint64_t i = 0; i < length && values <= MAX_HEADER_VALUES; i++) {
        quoted ^= text[i] == '"';
        values += !quoted && (text[i] == ',' || text[i] == '[' || text[i] == '{');
        i += text[i] == '\\';
    }
    return values > MAX_HEADER_VALUES;
}

static bool parse_file(Safetensors *file, Error *error)
{
    const Mapping whole = file->mapping;
    if (whole.size <= LENGTH_BYTES)
        return error_input(error, "the file is truncated to %" PRId64 " bytes; copy or download it again", whole.size);
    uint64_t length = 0;
    memcpy(&length, whole.bytes, LENGTH_BYTES);
    const uint8_t *text = whole.bytes + LENGTH_BYTES;
    if (length > MAX_HEADER_BYTES || text[0] != '{')
        return error_input(error, "this is not a safetensors file; write one with safetensors' save_file");
    const int64_t body_size = whole.size - LENGTH_BYTES - (int64_t)length;
    if (body_size < 0)
        return error_input(error, "the file is truncated inside its header; copy or download it again");
    if (has_too_many_values(text, length))
        return error_input(error, "its header has more than %d values; split it into shards", MAX_HEADER_VALUES);

    json_error_t problem;
    json_t *header = json_loadb((const char *)text, length, JSON_REJECT_DUPLICATES, &problem);
    if (!header)
        return error_input(error, "the header is damaged (%s); save the file again", problem.text);
    const bool parsed = parse_header(file, header, (Mapping){text + length, body_size}, error);
    json_decref(header);
    return parsed;
}

bool safetensors_open_any(Safetensors *out, const char *path, Error *error)
{
    *out = (Safetensors){0};
    if (!file_map(&out->mapping, path, error))
        return false;
    out->path = text_copy(&out->arena, path);
    if (file_refuse_lfs_pointer(&out->mapping, error) && parse_file(out, error))
        return true;
    safetensors_close(out);
    return error_context(error, "%s", path);
}

const char *safetensors_problem(Arena *arena, const Safetensors *file, int64_t unread)
{
    return text_format(arena,
                       "the dtype %s is not supported, and nor is any quantised file; save it as F32, BF16 or F16",
                       file->unread.metadata[unread].value);
}

bool safetensors_open(Safetensors *out, const char *path, Error *error)
{
    if (!safetensors_open_any(out, path, error))
        return false;
    if (out->unread.count == 0)
        return true;
    error_input(error, "%s: tensor '%s': %s", path, out->unread.tensors[0].name,
                safetensors_problem(&out->arena, out, 0));
    safetensors_close(out);
    return false;
}

void safetensors_close(Safetensors *file)
{
    file_unmap(&file->mapping);
    arena_free(&file->arena);
    *file = (Safetensors){0};
}

const StoredTensor *safetensors_find(const Safetensors *file, const char *name)
{
    const StoredTensor key = {.name = name};
    return bsearch(&key, file->contents.tensors, (size_t)file->contents.count, sizeof key, compare_names);
}

const char *safetensors_metadata(const Safetensors *file, const char *key)
{
    for (int64_t i = 0; i < file->contents.metadata_count; i++)
        if (text_equal(file->contents.metadata[i].key, key))
            return file->contents.metadata[i].value;
    return NULL;
}

/* Writing */

typedef struct TensorPlace {
    int64_t offset; /* in bytes, from the start of the body */
    int64_t count, element_bytes;
} TensorPlace;

/* With the widest types first, every tensor is aligned although the format allows no padding. */
static TensorPlace *place_tensors(Arena *arena, Contents contents)
{
    TensorPlace *places = ARENA_NEW(arena, TensorPlace, contents.count);
    int64_t offset = 0;
    for (int64_t width = WIDEST_ELEMENT; width > 0; width /= 2)
        for (int64_t i = 0; i < contents.count; i++)
            if (dtype_bytes(contents.tensors[i].dtype) == width) {
                places[i] = (TensorPlace){offset, shape_count(contents.tensors[i].shape), width};
                offset += stored_bytes(&contents.tensors[i]);
            }
    return places;
}

static json_t *describe_tensor(const StoredTensor *tensor, int64_t offset)
{
    json_t *extents = json_array();
    for (int64_t axis = 0; axis < tensor->shape.rank; axis++)
        json_array_append_new(extents, json_integer(tensor->shape.dim[axis]));
    return json_pack("{s:s, s:o, s:[I, I]}", "dtype", dtype_name(tensor->dtype), "shape", extents, "data_offsets",
                     (json_int_t)offset, (json_int_t)offset + stored_bytes(tensor));
}

static bool describe_contents(json_t *header, Contents contents, const TensorPlace *places, Error *error)
{
    if (contents.metadata_count)
        json_object_set_new(header, metadata_key, json_object());
    for (int64_t i = 0; i < contents.metadata_count; i++) {
        const Metadatum pair = contents.metadata[i];
        if (json_object_set_new(json_object_get(header, metadata_key), pair.key, json_string(pair.value)) != 0)
            return error_input(error, "the value of '%s' is not UTF-8 text", pair.key);
    }
    for (int64_t i = 0; i < contents.count; i++) {
        const StoredTensor *tensor = &contents.tensors[i];
        assert(!json_object_get(header, tensor->name));
        if (json_object_set_new(header, tensor->name, describe_tensor(tensor, places[i].offset)) != 0)
            return error_input(error, "the name '%s' is not UTF-8 text", tensor->name);
    }
    return true;
}

static bool pack_header(SafetensorsWriter *writer, const json_t *header, Error *error)
{
    const size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    const int64_t padded = round_up((int64_t)length, WIDEST_ELEMENT);
    if (length == 0 || padded > MAX_HEADER_BYTES)
        return error_system(error, "its header is too large");
    writer->size = writer->body = LENGTH_BYTES + padded;
    for (int64_t i = 0; i < writer->count; i++)
        writer->size += writer->places[i].count * writer->places[i].element_bytes;
    char *bytes = memset(ARENA_NEW(&writer->arena, char, writer->body), ' ', (size_t)writer->body);
    memcpy(bytes, &padded, LENGTH_BYTES);
    json_dumpb(header, bytes + LENGTH_BYTES, length, JSON_COMPACT);
    writer->header = bytes;
    return true;
}

bool safetensors_lay_out(SafetensorsWriter *out, const char *path, Contents contents, Error *error)
{
    *out = (SafetensorsWriter){.count = contents.count};
    out->places = place_tensors(&out->arena, contents);
    json_t *header = json_object();
    const bool packed = describe_contents(header, contents, out->places, error) && pack_header(out, header, error);
    json_decref(header);
    return packed || error_context(error, "cannot write %s", path);
}

bool safetensors_create(SafetensorsWriter *out, const char *path, Contents contents, Error *error)
{
    const bool begun = safetensors_lay_out(out, path, contents, error) &&
                       file_create(&out->file, &out->arena, path, error) &&
                       file_write_at(&out->file, 0, out->header, out->body, error);
    if (!begun)
        safetensors_discard(out);
    return begun;
}

int64_t safetensors_offset(const SafetensorsWriter *writer, int64_t index, int64_t element)
{
    return writer->body + writer->places[index].offset + element * writer->places[index].element_bytes;
}

bool safetensors_write(const SafetensorsWriter *writer, int64_t index, int64_t first, int64_t count,
                       const void *elements, Error *error)
{
    assert(0 <= index && index < writer->count);
    const TensorPlace place = writer->places[index];
    assert(0 <= first && 0 <= count && first + count <= place.count);
    return file_write_at(&writer->file, safetensors_offset(writer, index, first), elements, count * place.element_bytes,
                         error);
}

bool safetensors_commit(SafetensorsWriter *writer, Error *error)
{
    const bool committed = file_commit(&writer->file, error);
    safetensors_discard(writer);
    return committed;
}

void safetensors_discard(SafetensorsWriter *writer)
{
    file_discard(&writer->file);
    arena_free(&writer->arena);
    *writer = (SafetensorsWriter){0};
}

bool safetensors_save(const char *path, Contents contents, Error *error)
{
    SafetensorsWriter writer;
    bool saved = safetensors_create(&writer, path, contents, error);
    for (int64_t i = 0; saved && i < contents.count; i++)
        saved =
            safetensors_write(&writer, i, 0, shape_count(contents.tensors[i].shape), contents.tensors[i].data, error);
    saved = saved && safetensors_commit(&writer, error);
    safetensors_discard(&writer);
    return saved;
}

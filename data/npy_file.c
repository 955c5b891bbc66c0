/* Reads both kinds of file through libarchive, to which an .npy is an archive of one member. */
#include "data/npy_file.h"

#include "core/base/host.h"
#include "core/base/integer.h"
#include "core/config/tree.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"

enum { MAGIC_BYTES = sizeof MAGIC - 1, MOST_HEADER_BYTES = 1 << 16, MOST_TEXT = 4096, BEST_DEFLATION = 1032 };

static bool has_at(Mapping file, int64_t at, const char *text)
{
    return at >= 0 && at + (int64_t)strlen(text) <= file.size && memcmp(file.bytes + at, text, strlen(text)) == 0;
}

bool is_numpy_file(const char *path)
{
    Mapping file = {0};
    Error ignored;
    /* A safetensors file starts with a length that might spell anything, but its ninth byte is a brace. */
    const bool is = file_map(&file, path, &ignored) &&
                    (has_at(file, 0, MAGIC) || (has_at(file, 0, "PK\3\4") && !has_at(file, 8, "{")));
    file_unmap(&file);
    return is;
}

static bool refuse_damaged(Error *error)
{
    return error_input(error, "it is truncated or damaged; copy or save it again");
}

/* ---- The header ---- */

/* As in "<f4": the byte order, the kind and the size. */
static void read_type(NpyArray *array, const char *descr)
{
    const char *kind = descr + strspn(descr, "<>|=");
    const int letter = *kind == 'f' ? 'F' : *kind == 'i' ? 'I' : *kind == 'u' ? 'U' : 0;
    Label name = {"BOOL"};
    if (letter && strlen(kind) == 2)
        snprintf(name.text, sizeof name.text, "%c%d", letter, 8 * (kind[1] - '0'));
    array->descr = descr;
    array->tensor.dtype =
        (letter && strlen(kind) == 2) || text_equal(kind, "b1") ? dtype_from_name(name.text) : DTYPE_NONE;
    array->is_big_endian = *descr == '>';
    Shape *shape = &array->tensor.shape;
    const int64_t characters = *kind == 'U' || *kind == 'S' ? strtoll(kind + 1, NULL, 10) : 0;
    array->is_text = characters > 0 && characters <= MOST_TEXT && shape->rank == 1 && shape->dim[0] <= INT32_MAX;
    if (array->is_text)
        array->tensor = (StoredTensor){array->tensor.name, *kind == 'U' ? DTYPE_U32 : DTYPE_U8,
                                       SHAPE(shape->dim[0], characters), NULL};
}

static bool read_shape(Shape *out, const Tree *extents)
{
    if (extents->kind != TREE_LIST || extents->branches.count > SHAPE_MAX_RANK)
        return false;
    int64_t bound = 2 * sizeof(double);
    for (int64_t axis = 0; axis < extents->branches.count; axis++) {
        const char *text = extents->branches.items[axis].value->text;
        char *end = NULL;
        const int64_t extent = out->dim[out->rank++] = text ? strtoll(text, &end, 10) : -1;
        /* Python 2 wrote an L after a long number. */
        if (extent < 0 || end == text || end[*end == 'L'] || __builtin_mul_overflow(bound, int_max(extent, 1), &bound))
            return false;
    }
    return true;
}

/* A Python dict, which with brackets round its tuples is YAML. */
static bool parse_header(NpyArray *array, Arena *arena, char *text, Error *error)
{
    for (char *round = text; (round = strpbrk(round, "()"));)
        *round = *round == '(' ? '[' : ']';
    const Tree *header = NULL;
    if (!tree_parse(&header, arena, text, "header", error))
        return refuse_damaged(error);
    const Branch *descr = tree_find(header, "descr"), *order = tree_find(header, "fortran_order"),
                 *shape = tree_find(header, "shape");
    if (!descr || !order || !order->value->text || !shape || !read_shape(&array->tensor.shape, shape->value))
        return error_input(error, "its header is damaged, or it has more than %d axes", SHAPE_MAX_RANK);
    read_type(array, descr->value->text ? descr->value->text : "records");
    array->is_column_major = text_equal(order->value->text, "True") && !array->is_text;
    return true;
}

static bool read_header(NpyArray *array, Arena *arena, struct archive *reader, Error *error)
{
    uint8_t start[MAGIC_BYTES + 2];
    uint32_t length = 0;
    if (archive_read_data(reader, start, sizeof start) != sizeof start || memcmp(start, MAGIC, MAGIC_BYTES) != 0)
        return refuse_damaged(error);
    const int64_t length_bytes = start[MAGIC_BYTES] == 1 ? 2 : 4;
    if (archive_read_data(reader, &length, (size_t)length_bytes) != length_bytes || length > MOST_HEADER_BYTES)
        return refuse_damaged(error);
    char *text = ARENA_NEW(arena, char, length + 1);
    array->header_size = (int64_t)sizeof start + length_bytes + length;
    return (archive_read_data(reader, text, length) == length || refuse_damaged(error)) &&
           parse_header(array, arena, text, error);
}

/* ---- Files ---- */

typedef struct {
    Mapping file;
    struct archive *reader;
    bool is_zip;
} Opened;

/* Close it even after a failure. */
static bool open_file(Opened *out, const char *path, Error *error)
{
    enum { BLOCK_BYTES = 1 << 20 };
    *out = (Opened){.reader = archive_read_new()};
    if (!file_map(&out->file, path, error))
        return false;
    out->is_zip = has_at(out->file, 0, "PK");
    (out->is_zip ? archive_read_support_format_zip_seekable : archive_read_support_format_raw)(out->reader);
    return archive_read_open_filename(out->reader, path, BLOCK_BYTES) == ARCHIVE_OK || refuse_damaged(error);
}

static void close_file(Opened *opened)
{
    archive_read_free(opened->reader);
    file_unmap(&opened->file);
}

/* The member that the reader has just come to. */
static bool describe_array(NpyArray *array, Arena *arena, const Opened *opened, Error *error)
{
    const int64_t start = opened->is_zip ? archive_filter_bytes(opened->reader, 0) : 0;
    if (!read_header(array, arena, opened->reader, error))
        return false;
    const bool is_stored = has_at(opened->file, start, MAGIC);
    const int64_t size = array->tensor.dtype ? stored_bytes(&array->tensor) : 0;
    const int64_t rest = opened->file.size - start - array->header_size;
    array->offset = is_stored && !array->is_big_endian && !array->is_column_major ? start + array->header_size : -1;
    if (is_stored ? size > rest : size / BEST_DEFLATION > opened->file.size)
        return refuse_damaged(error);
    /* As np.save leaves it when it is called again and again on one open file. */
    return opened->is_zip || !array->tensor.dtype || size == rest ||
           error_input(error, "it is longer than its array; save one array to each file");
}

static bool list_arrays(NpyArrays *out, Arena *arena, const Opened *opened, const char *path, Error *error)
{
    const int64_t before = out->count;
    struct archive_entry *entry = NULL;
    int status = ARCHIVE_OK;
    for (int64_t member = 0;
         (status = archive_read_next_header(opened->reader, &entry)) == ARCHIVE_OK || status == ARCHIVE_WARN;
         member++) {
        const char *name = opened->is_zip ? archive_entry_pathname(entry) : path;
        const bool has_ending = name && text_ends_with(name, ".npy");
        if (!name || (opened->is_zip && (!has_ending || *path_name(name) == '.')))
            continue;
        if (out->count == NPY_MAX_ARRAYS)
            return error_input(error, "there are more than %d arrays; stack the samples into one", NPY_MAX_ARRAYS);
        NpyArray array = {.path = path, .member = member};
        name = path_name(name);
        array.tensor.name = text_format(arena, "%.*s", (int)(strlen(name) - (has_ending ? strlen(".npy") : 0)), name);
        if (!describe_array(&array, arena, opened, error))
            return opened->is_zip && error_context(error, "array '%s'", array.tensor.name);
        LIST_PUSH(arena, *out, array);
        if (!opened->is_zip)
            return true;
    }
    return (status == ARCHIVE_EOF || refuse_damaged(error)) &&
           (out->count > before ||
            error_input(error, "this zip holds no NumPy arrays. If torch.save wrote it, write it with "
                               "safetensors' save_file"));
}

bool npy_list(NpyArrays *out, Arena *arena, const char *path, Error *error)
{
    Opened opened;
    const bool listed = open_file(&opened, path, error) && list_arrays(out, arena, &opened, path, error);
    close_file(&opened);
    return listed || error_context(error, "%s", path);
}

/* ---- Elements ---- */

static void rearrange(uint8_t *to, const uint8_t *from, const NpyArray *array)
{
    const Shape shape = array->tensor.shape;
    const int64_t size = dtype_bytes(array->tensor.dtype), count = shape_count(shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t stored = array->is_column_major ? 0 : i;
        for (int64_t axis = shape.rank - 1, rest = i; array->is_column_major && axis >= 0; rest /= shape.dim[axis--])
            stored = stored * shape.dim[axis] + rest % shape.dim[axis];
        for (int64_t byte = 0; byte < size; byte++)
            to[i * size + byte] = from[stored * size + (array->is_big_endian ? size - 1 - byte : byte)];
    }
}

static bool read_elements(uint8_t *out, const NpyArray *array, struct archive *reader, Error *error)
{
    struct archive_entry *entry = NULL;
    for (int64_t member = 0; member <= array->member; member++)
        if (archive_read_next_header(reader, &entry) < ARCHIVE_WARN)
            return refuse_damaged(error);
    uint8_t header[MOST_HEADER_BYTES + 2 * MAGIC_BYTES];
    const int64_t size = stored_bytes(&array->tensor);
    /* Reading past the end is what makes libarchive compare a zip's checksum. */
    return (archive_read_data(reader, header, (size_t)array->header_size) == array->header_size &&
            archive_read_data(reader, out, (size_t)size) == size && archive_read_data(reader, header, 1) == 0) ||
           refuse_damaged(error);
}

bool npy_load(NpyArray *array, Arena *arena, Error *error)
{
    const int64_t size = stored_bytes(&array->tensor);
    if (size > host_memory() / 2)
        return error_input(error,
                           "%s: '%s' takes %s, and can be read a row at a time only if it is not compressed; write it "
                           "with np.save(path, np.ascontiguousarray(array))",
                           array->path, array->tensor.name, text_bytes(size).text);
    Arena spare = {0};
    const bool moves = array->is_big_endian || array->is_column_major;
    uint8_t *elements = ARENA_NEW(arena, uint8_t, size), *stored = moves ? ARENA_NEW(&spare, uint8_t, size) : elements;
    Opened opened;
    const bool read = open_file(&opened, array->path, error) && read_elements(stored, array, opened.reader, error);
    close_file(&opened);
    if (read && moves)
        rearrange(elements, stored, array);
    arena_free(&spare);
    array->tensor.data = elements;
    return read || error_context(error, "%s: array '%s'", array->path, array->tensor.name);
}

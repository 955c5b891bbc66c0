/* Reads the members of a torch.save file with libzip. */
#include "core/io/torch_file.h"

#include <string.h>
#include <sys/stat.h>
#include <zip.h>

enum { MAX_PICKLE_BYTES = 64 << 20 };

static const char zip_magic[] = "PK\3\4", pickle_name[] = "data.pkl";
/* Before version 1.6 there was no zip, and a pickled magic number came first. */
static const char legacy_magic[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";

static bool starts_with(const char *path, const char *magic)
{
    Mapping file;
    Error ignored;
    /* A safetensors file starts with a length that might spell anything, but its ninth byte is a brace. */
    const bool starts = file_map(&file, path, &ignored) && file.size > 8 && file.bytes[8] != '{' &&
                        memcmp(file.bytes, magic, strlen(magic)) == 0;
    file_unmap(&file);
    return starts;
}

bool is_torch_file(const char *path)
{
    return starts_with(path, zip_magic) || starts_with(path, legacy_magic);
}

static bool find_member(zip_stat_t *out, const TorchFile *file, const char *name, Error *error)
{
    struct stat whole;
    if (zip_stat(file->zip, name, 0, out) != 0)
        return error_input(error, "%s is missing from it; save it again", name);
    if (out->comp_method != ZIP_CM_STORE)
        return error_input(error, "%s is compressed, which torch.save never does; use the file as it was saved", name);
    if (stat(file->path, &whole) != 0 || out->size > (uint64_t)whole.st_size)
        return error_input(error, "%s is larger than the file; copy or download it again", name);
    return true;
}

static bool read_member(Mapping *out, Arena *arena, const TorchFile *file, const zip_stat_t *member, Error *error)
{
    uint8_t *bytes = ARENA_NEW(arena, uint8_t, member->size), past = 0;
    *out = (Mapping){bytes, (int64_t)member->size};
    zip_file_t *stream = zip_fopen_index(file->zip, member->index, 0);
    /* Reading past the end is what makes libzip compare the checksum. PyTorch can be told to leave it at 0. */
    const bool read = stream && zip_fread(stream, bytes, member->size) == out->size &&
                      (member->crc == 0 || zip_fread(stream, &past, 1) == 0);
    if (!read)
        error_input(error, "%s is damaged (%s); copy or download the file again", member->name,
                    stream ? zip_file_strerror(stream) : zip_strerror(file->zip));
    if (stream)
        zip_fclose(stream);
    return read;
}

static bool open_zip(TorchFile *file, Error *error)
{
    if (starts_with(file->path, legacy_magic))
        return error_input(error, "it has the format of PyTorch before 1.6; load it and save it with a later version");
    file->zip = zip_open(file->path, ZIP_RDONLY, NULL);
    if (!file->zip)
        return error_input(error, "the file is truncated or damaged; copy or download it again");
    /* The folder is named after the file as it was first saved, or is called "archive". */
    const zip_int64_t index = zip_name_locate(file->zip, pickle_name, ZIP_FL_NODIR);
    const char *name = index < 0 ? NULL : zip_get_name(file->zip, (zip_uint64_t)index, 0);
    if (!name)
        return error_input(error, "this zip has no %s, so torch.save did not write it; unpack it", pickle_name);
    file->folder = text_format(&file->arena, "%.*s", (int)(strlen(name) - strlen(pickle_name)), name);
    return true;
}

static bool check_byte_order(TorchFile *file, Error *error)
{
    zip_stat_t member;
    const bool stated = zip_stat(file->zip, text_format(&file->arena, "%sbyteorder", file->folder), 0, &member) == 0;
    return !stated || member.size == strlen("little") ||
           error_input(error, "it was saved on a big-endian machine; save it as safetensors there");
}

static bool read_views(TorchFile *file, Error *error)
{
    zip_stat_t member;
    if (!find_member(&member, file, text_format(&file->arena, "%s%s", file->folder, pickle_name), error))
        return false;
    if (member.size > MAX_PICKLE_BYTES)
        return error_input(error, "what it holds besides tensors is larger than %s; save the state_dict alone",
                           text_bytes(MAX_PICKLE_BYTES).text);
    Arena arena = {0};
    Mapping pickle;
    const Pickled *checkpoint = NULL;
    const bool read = read_member(&pickle, &arena, file, &member, error) &&
                      pickle_read(&checkpoint, &arena, pickle, error) &&
                      state_dict_find(&file->views, &file->arena, checkpoint, error);
    arena_free(&arena);
    return read;
}

bool torch_file_open(TorchFile *out, const char *path, Error *error)
{
    *out = (TorchFile){0};
    out->path = text_copy(&out->arena, path);
    if (open_zip(out, error) && check_byte_order(out, error) && read_views(out, error))
        return true;
    torch_file_close(out);
    return error_context(error, "%s", path);
}

static bool hold_storage(TorchFile *file, const char *key, Error *error)
{
    if (file->held_key && text_equal(file->held_key, key))
        return true;
    arena_free(&file->held);
    zip_stat_t member;
    const bool read = find_member(&member, file, text_format(&file->held, "%sdata/%s", file->folder, key), error) &&
                      read_member(&file->held_bytes, &file->held, file, &member, error);
    file->held_key = read ? key : NULL;
    return read;
}

bool torch_file_read(const void **out, TorchFile *file, const TensorView *view, Error *error)
{
    arena_free(&file->gathered);
    if (!hold_storage(file, view->storage, error))
        return error_context(error, "%s: tensor '%s'", file->path, view->tensor.name);
    if (file->held_bytes.size < view->storage_count * dtype_bytes(view->tensor.dtype))
        return error_input(error, "%s: the storage of '%s' is too short; save it again", file->path, view->tensor.name);
    *out = view_elements(&file->gathered, view, file->held_bytes.bytes);
    return true;
}

void torch_file_forget(TorchFile *file)
{
    arena_free(&file->gathered);
    arena_free(&file->held);
    file->held_key = NULL;
}

void torch_file_close(TorchFile *file)
{
    if (file->zip)
        zip_discard(file->zip);
    torch_file_forget(file);
    arena_free(&file->arena);
    *file = (TorchFile){0};
}

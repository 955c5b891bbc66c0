/* Zips through libzip, which finds any member at once, and tars through libarchive, which goes from first to last. */
#include "data/archive.h"

#include "core/base/integer.h"
#include "core/base/text.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>
#include <zip.h>

int64_t archive_stem(const char *name)
{
    static const char *const endings[] = {".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"};
    for (int i = 0; i < COUNT_OF(endings); i++) {
        const int64_t stem = (int64_t)strlen(name) - (int64_t)strlen(endings[i]);
        if (stem > 0 && strcasecmp(name + stem, endings[i]) == 0)
            return stem;
    }
    return 0;
}

/* Windows' own tools part folders with backslashes, and `tar -C set .` puts "./" before every name. */
static const char *plain_path(Arena *arena, const char *name)
{
    char *path = text_copy(arena, name);
    for (char *slash = path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    while (*path == '/' || text_starts_with(path, "./") || text_starts_with(path, "../"))
        path = strchr(path, '/') + 1;
    return path;
}

/* ---- Zips ---- */

static bool open_zip(Archive *archive, Error *error)
{
    int code = 0;
    if (archive->zip || (archive->zip = zip_open(archive->path, ZIP_RDONLY, &code)))
        return true;
    zip_error_t cause;
    zip_error_init_with_code(&cause, code);
    error_input(error, "%s; download it again",
                code == ZIP_ER_NOZIP ? "it is truncated, or not a zip" : zip_error_strerror(&cause));
    zip_error_fini(&cause);
    return false;
}

static bool list_zip(Members *out, Arena *arena, Archive *archive, Error *error)
{
    if (!open_zip(archive, error))
        return false;
    zip_stat_t entry;
    for (int64_t i = 0, count = zip_get_num_entries(archive->zip, 0); i < count; i++) {
        const char *name = zip_stat_index(archive->zip, (uint64_t)i, 0, &entry) ? "" : plain_path(arena, entry.name);
        if (*name && !text_ends_with(name, "/"))
            LIST_PUSH(arena, *out,
                      (Member){name, i, (int64_t)(entry.size & INT64_MAX), .stamp = entry.size << 32 ^ entry.crc});
    }
    return true;
}

static bool read_zip(uint8_t *bytes, Archive *archive, const Member *member, Error *error)
{
    if (!open_zip(archive, error))
        return error_system(error, "cannot read %s again: %s", archive->path, error->message);
    zip_file_t *file = zip_fopen_index(archive->zip, (uint64_t)member->index, 0);
    if (!file)
        return error_input(error, "%s; unpack the zip", zip_strerror(archive->zip));
    /* Reading past the end is what makes libzip compare the checksum. */
    const bool whole =
        zip_fread(file, bytes, (uint64_t)member->size + 1) == member->size && zip_fread(file, &(char){0}, 1) == 0;
    const bool unreadable = zip_error_code_zip(zip_file_get_error(file)) == ZIP_ER_READ;
    zip_fclose(file);
    return whole || (unreadable ? error_system(error, "cannot unpack %s", member->name)
                                : error_input(error, "its entry in the zip is damaged"));
}

/* ---- Tars ---- */

/* Passing over a member costs a block. */
static bool open_tar(Archive *archive)
{
    enum { BLOCK_BYTES = 8 << 10 };
    archive_close(archive);
    archive->tar = archive_read_new();
    archive_read_support_format_tar(archive->tar);
    /* By name, since the list of all has some that start other programs. */
    archive_read_support_filter_gzip(archive->tar);
    archive_read_support_filter_bzip2(archive->tar);
    archive_read_support_filter_xz(archive->tar);
    archive_read_support_filter_zstd(archive->tar);
    return archive_read_open_filename(archive->tar, archive->path, BLOCK_BYTES) == ARCHIVE_OK;
}

/* A name that is not ASCII draws a warning, since no locale is set, and is given as it is stored. */
static int next_entry(struct archive_entry **out, Archive *archive)
{
    const int status = archive_read_next_header(archive->tar, out);
    archive->next++;
    return status == ARCHIVE_WARN ? ARCHIVE_OK : status;
}

static bool list_tar(Members *out, Arena *arena, Archive *archive, Error *error)
{
    struct stat file;
    if (!open_tar(archive) || stat(archive->path, &file) != 0)
        return error_input(error, "it is no zip or tar, or its start is damaged");
    /* A tar has no checksums of its members. */
    const uint64_t stamp = file_status_stamp(&file);
    struct archive_entry *entry = NULL;
    int status = ARCHIVE_OK;
    while ((status = next_entry(&entry, archive)) == ARCHIVE_OK) {
        if (archive_entry_filetype(entry) == AE_IFDIR || !archive_entry_pathname(entry))
            continue;
        const bool is_link = archive_entry_hardlink(entry) || archive_entry_filetype(entry) != AE_IFREG;
        Member member = {plain_path(arena, archive_entry_pathname(entry)), archive->next - 1,
                         is_link ? -1 : archive_entry_size(entry), .stamp = stamp};
        member.start.size = (int8_t)int_max(0, archive_read_data(archive->tar, member.start.bytes, MEMBER_START_BYTES));
        LIST_PUSH(arena, *out, member);
    }
    if (status != ARCHIVE_EOF)
        return error_input(error, "it is truncated or damaged, after %lld members; download it again",
                           (long long)archive->next - 1);
    if (archive_read_header_position(archive->tar) == archive_filter_bytes(archive->tar, 0))
        warning("%s lacks a tar's end marker, so it may be truncated", archive->path);
    return true;
}

static bool read_tar(uint8_t *bytes, Archive *archive, const Member *member, Error *error)
{
    struct archive_entry *entry = NULL;
    bool good = (archive->tar && archive->next <= member->index) || open_tar(archive);
    while (good && archive->next <= member->index)
        good = next_entry(&entry, archive) == ARCHIVE_OK;
    if (good && archive_read_data(archive->tar, bytes, (size_t)member->size + 1) == member->size)
        return true;
    const bool unreadable = !good || archive_errno(archive->tar) == EIO;
    archive_close(archive);
    return unreadable ? error_system(error, "cannot read %s again; has it changed?", archive->path)
                      : error_input(error, "its entry in the tar is damaged");
}

/* ---- Either ---- */

static bool check_start(Archive *archive, Error *error)
{
    Mapping file;
    if (!file_map(&file, archive->path, error))
        return false;
    archive->is_zip = file.size >= 4 && (memcmp(file.bytes, "PK\3\4", 4) == 0 || memcmp(file.bytes, "PK\5\6", 4) == 0 ||
                                         strcasecmp(archive->path + archive_stem(archive->path), ".zip") == 0);
    const bool good = file.size == 0 ? error_input(error, "it is empty; download it again")
                      : memchr(file.bytes, '<', (size_t)int_min(file.size, 4)) &&
                              !memchr(file.bytes, 0, (size_t)int_min(file.size, 512))
                          ? error_input(error, "it is a web page, as a failed download leaves; download it again")
                          : file_refuse_lfs_pointer(&file, error);
    file_unmap(&file);
    return good || error_context(error, "%s", archive->path);
}

bool archive_list(Members *out, Arena *arena, Archive *archive, Error *error)
{
    return check_start(archive, error) && ((archive->is_zip ? list_zip : list_tar)(out, arena, archive, error) ||
                                           error_context(error, "%s", archive->path));
}

bool archive_read(uint8_t *bytes, Archive *archive, const Member *member, Error *error)
{
    return (archive->is_zip ? read_zip : read_tar)(bytes, archive, member, error);
}

FileStart archive_start(Archive *archive, const Member *member)
{
    FileStart start = member->start;
    Error ignored;
    zip_file_t *file = archive->is_zip && open_zip(archive, &ignored)
                           ? zip_fopen_index(archive->zip, (uint64_t)member->index, 0)
                           : NULL;
    if (file) {
        start.size = (int8_t)int_max(0, zip_fread(file, start.bytes, MEMBER_START_BYTES));
        zip_fclose(file);
    }
    return start;
}

void archive_close(Archive *archive)
{
    if (archive->zip)
        zip_discard(archive->zip);
    if (archive->tar)
        archive_read_free(archive->tar);
    *archive = (Archive){archive->path, .is_zip = archive->is_zip};
}

uint64_t file_status_stamp(const struct stat *file)
{
    /* The time of the last change of status also catches a mended permission, and a copy that kept its date. */
    const int64_t facts[] = {file->st_size, file->st_mtim.tv_sec, file->st_mtim.tv_nsec, file->st_ctim.tv_sec,
                             file->st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

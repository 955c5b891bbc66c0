/* Writes and checks the list: a line of checksum, size and name for each file, and last the checksum of those lines. */
#include "core/io/checksums.h"

#include "core/base/file.h"
#include "core/base/integer.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { WORD = 4, DIGITS = 16, MOST_FILES = 16, WINDOW = 1 << 18, LONGEST_LIST = 1 << 22 };

/* No stage loses a bit, so two words in one place never give the same. Checkpoints on disk depend on these numbers. */
static uint64_t mix(int64_t place, uint32_t word)
{
    uint64_t bits = (uint64_t)(place + 1) * 0x9e3779b97f4a7c15U + word;
    bits = (bits ^ bits >> 32) * 0xd6e8feb86659fd93U;
    return bits ^ bits >> 32;
}

uint64_t checksum_part(int64_t offset, const void *bytes, int64_t size)
{
    assert(offset % WORD == 0);
    const int64_t first = offset / WORD, whole = size / WORD;
    uint64_t sum = 0;
    for (int64_t i = 0; i < whole; i++) {
        uint32_t word = 0;
        memcpy(&word, (const char *)bytes + i * WORD, WORD);
        sum += mix(first + i, word);
    }
    uint32_t rest = 0;
    memcpy(&rest, (const char *)bytes + whole * WORD, (size_t)(size % WORD));
    return sum + (size % WORD ? mix(first + whole, rest) : 0);
}

static bool sum_range(uint64_t *out, int descriptor, Range bytes)
{
    Arena arena = {0};
    char *window = ARENA_NEW(&arena, char, int_min(WINDOW, range_length(bytes)));
    bool read = true;
    for (int64_t at = bytes.begin; read && at < bytes.end; at += WINDOW) {
        const int64_t size = int_min(WINDOW, bytes.end - at);
        errno = EIO; /* for a file that ends early */
        read = pread(descriptor, window, (size_t)size, at) == size;
        *out += checksum_part(at, window, size);
    }
    arena_free(&arena);
    return read;
}

bool checksum_read(uint64_t *out, const char *path, int64_t size, FilePart which, Error *error)
{
    *out = 0;
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    bool read = descriptor >= 0 && fstat(descriptor, &status) == 0;
    if (read && which.uncached)
        posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
    if (read && status.st_size != size)
        read = error_input(error, "%s has %" PRId64 " bytes, but was saved with %" PRId64, path_name(path),
                           (int64_t)status.st_size, size);
    else if (!read || !sum_range(out, descriptor, range_part(size, WINDOW, which.part, which.parts)))
        read = error_input(error, "cannot read %s: %s", path, strerror(errno));
    if (descriptor >= 0)
        close(descriptor);
    return read;
}

static const char *last_line(Arena *arena, const void *lines, int64_t size)
{
    return text_format(arena, "%016" PRIx64 "\n", checksum_part(0, lines, size));
}

static uint64_t sum_unless_known(const Mapping *file, const char *name, const Checksums *known)
{
    for (int64_t i = 0; i < known->count; i++)
        if (text_equal(known->items[i].name, name))
            return known->items[i].sum;
    return checksum_part(0, file->bytes, file->size);
}

static bool write_list(Arena *arena, const char *folder, const Checksums *known, Error *error)
{
    NameList names;
    if (!folder_list(&names, arena, folder, error))
        return false;
    const char *text = "";
    for (int64_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        Mapping file;
        /* File systems and file managers leave hidden files of their own. */
        if (*name == '.')
            continue;
        if (!file_map(&file, path_join(arena, folder, name), error))
            return false;
        text = text_format(arena, "%s%016" PRIx64 " %" PRId64 " %s\n", text, sum_unless_known(&file, name, known),
                           file.size, name);
        file_unmap(&file);
    }
    text = text_format(arena, "%s%s", text, last_line(arena, text, (int64_t)strlen(text)));
    return file_replace(path_join(arena, folder, CHECKSUMS_FILE), text, (int64_t)strlen(text), error);
}

bool checksums_write(const char *folder, const Checksums *known, Error *error)
{
    Arena arena = {0};
    const bool written = write_list(&arena, folder, known, error);
    arena_free(&arena);
    return written;
}

/* The lines before the last, or NULL if the last does not vouch for them. */
static char *read_lines(Arena *arena, const char *path)
{
    Mapping list;
    Error unreadable;
    file_map(&list, path, &unreadable);
    const int64_t size = list.size - (DIGITS + 1);
    const bool sound = size > 0 && memcmp(list.bytes + size, last_line(arena, list.bytes, size), DIGITS + 1) == 0;
    char *lines = sound ? text_format(arena, "%.*s", (int)int_min(size, LONGEST_LIST), (const char *)list.bytes) : NULL;
    file_unmap(&list);
    return lines;
}

/* Finds the files to check, and this rank's part of each one's sum. */
static bool sum_listed(Checksums *listed, uint64_t *sums, Arena *arena, const char *folder, CheckScope scope,
                       RankInfo info, Error *error)
{
    const char *list = path_join(arena, folder, CHECKSUMS_FILE);
    if (!path_is_file(list))
        return true;
    char *lines = read_lines(arena, list);
    if (!lines)
        return error_input(error, CHECKSUMS_FILE " does not match its own checksum");
    while (lines && *lines && listed->count < MOST_FILES) {
        char *next = strsep(&lines, "\n");
        const uint64_t sum = strtoull(next, &next, 16);
        const int64_t size = strtoll(next, &next, 10);
        const char *name = next + strspn(next, " "), *path = path_join(arena, folder, name);
        if (scope == CHECK_PRESENT_FILES && !path_is_file(path))
            continue;
        const FilePart own = {.part = info.local_rank, .parts = info.local_size};
        if (!checksum_read(&sums[listed->count], path, size, own, error))
            return false;
        LIST_PUSH(arena, *listed, (Checksum){name, sum});
    }
    return true;
}

bool checksums_verify(const char *folder, CheckScope scope, World *world, Error *error)
{
    Arena arena = {0};
    const RankInfo info = world_rank_info(world);
    Checksums listed = {0};
    uint64_t own[MOST_FILES] = {0}, *all = ARENA_NEW(&arena, uint64_t, (int64_t)info.local_size * MOST_FILES);
    bool sound = sum_listed(&listed, own, &arena, folder, scope, info, error);
    world_all_gather_local(world, own, sizeof own, all);
    for (int64_t i = 0; sound && i < listed.count; i++) {
        uint64_t sum = 0;
        for (int64_t rank = 0; rank < info.local_size; rank++)
            sum += all[rank * MOST_FILES + i];
        sound =
            sum == listed.items[i].sum || error_input(error, "%s does not match its checksum", listed.items[i].name);
    }
    arena_free(&arena);
    if (!world_any(world, !sound))
        return true;
    if (sound)
        error_input(error, "another machine's copy does not match its checksums");
    return error_context(error, "%s is damaged", folder);
}

const char *checksums_digest(Arena *arena, const char *folder)
{
    char *text = file_text(arena, path_join(arena, folder, CHECKSUMS_FILE), 1 << 16);
    const char *last = "";
    for (const char *line; (line = strsep(&text, "\n"));)
        last = *line ? line : last;
    return last;
}

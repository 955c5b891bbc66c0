/* Reads an IDX file through zlib. */
#include "data/idx_file.h"

#include "core/base/host.h"
#include "core/base/integer.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum { IDX_UNSIGNED_BYTE = 0x08, BEST_DEFLATION = 1032 };

static bool read_exactly(gzFile file, void *out, int64_t bytes, Error *error)
{
    const bool whole = gzfread(out, 1, (size_t)bytes, file) == (size_t)bytes;
    /* zlib may meet a cut as it reads ahead, and newer ones forget that by the next call. */
    int status = Z_OK;
    gzerror(file, &status);
    if (whole && status == Z_OK)
        return true;
    if (status == Z_ERRNO)
        return error_input(error, "%s", strerror(errno));
    return error_input(error, "the file is %s; download it again", status == Z_DATA_ERROR ? "damaged" : "truncated");
}

/* Reading past the data is what makes zlib compare its checksum. */
static bool read_end(gzFile file, Error *error)
{
    if (gzgetc(file) >= 0)
        return error_input(error, "the file is longer than its header says; download it again");
    int status = Z_OK;
    gzerror(file, &status);
    return status == Z_OK || error_input(error, "the file is damaged or truncated; download it again");
}

/* Two zeros, the element type, the rank, and a big-endian extent for each axis. */
static bool read_extents(gzFile file, Shape *shape, Error *error)
{
    uint8_t word[4];
    if (!read_exactly(file, word, sizeof word, error))
        return false;
    if (word[0] || word[1] || word[2] != IDX_UNSIGNED_BYTE || word[3] != shape->rank)
        return error_input(error, "this is not an IDX file of unsigned bytes with rank %" PRId64 "; download it again",
                           shape->rank);
    double bytes = 1;
    for (int64_t axis = 0; axis < shape->rank; axis++) {
        if (!read_exactly(file, word, sizeof word, error))
            return false;
        shape->dim[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
        bytes *= (double)int_max(shape->dim[axis], 1);
    }
    if (bytes > (double)host_memory())
        return error_input(error, "its header gives the shape %s, which is more than memory holds; download it again",
                           shape_text(*shape).text);
    return true;
}

/* Before any memory is set aside on the header's word. */
static bool check_room(gzFile file, const char *path, int64_t bytes, Error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && bytes / (gzdirect(file) ? 1 : BEST_DEFLATION) > status.st_size)
        return error_input(error, "the file is truncated; download it again");
    return true;
}

/* zlib passes a file that is not gzipped through as it is. */
bool idx_read(StoredTensor *column, Arena *arena, const char *path, Error *error)
{
    gzFile file = gzopen(path, "rbe");
    if (!file)
        return error_input(error, "cannot read %s: %s", path, strerror(errno));
    bool read = read_extents(file, &column->shape, error) && check_room(file, path, stored_bytes(column), error);
    if (read) {
        uint8_t *bytes = ARENA_NEW(arena, uint8_t, stored_bytes(column));
        column->data = bytes;
        read = read_exactly(file, bytes, stored_bytes(column), error) && read_end(file, error);
    }
    gzclose(file);
    return read || error_context(error, "%s", path);
}

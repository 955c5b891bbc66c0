/* TensorBoard's event files: records with checksums, each of which holds an Event as a protocol buffer.
 * Every launch starts a file, and cuts the older ones back to the step that it carries on from. */
#include "cmd/train/log/output.h"

#include "core/base/protobuf.h"
#include "data/picture.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define FILE_PREFIX "events.out.tfevents."

/* The numbers of the fields in TensorFlow's event.proto and summary.proto. */
enum { EVENT_TIME = 1, EVENT_STEP = 2, EVENT_VERSION = 3, EVENT_SUMMARY = 5, EVENT_SESSION = 7 };
enum { SUMMARY_VALUE = 1, VALUE_TAG = 1, VALUE_NUMBER = 2, VALUE_IMAGE = 4 };
enum { IMAGE_HEIGHT = 1, IMAGE_WIDTH = 2, IMAGE_CHANNELS = 3, IMAGE_PNG = 4 };
enum { SESSION_STATUS = 1, STATUS_START = 1 };

/* A record is a length, its checksum, the event and its checksum. Here the step follows the time and its own key. */
enum { LENGTH_BYTES = 8, CHECKSUM_BYTES = 4, HEAD_BYTES = LENGTH_BYTES + CHECKSUM_BYTES, STEP_OFFSET = 10 };

typedef struct {
    const char *path;
    FILE *file;
    int64_t held; /* until `begin`: the last step that the older files have */
    uint32_t crc_table[256];
} Board;

/* ---- Records ---- */

static int64_t get_varint(const uint8_t *bytes, int64_t size)
{
    uint64_t number = 0;
    for (int i = 0; i < size && i < 9 && (i == 0 || bytes[i - 1] > 127); i++)
        number |= (uint64_t)(bytes[i] & 127) << 7 * i;
    return (int64_t)number;
}

/* CRC-32C, which is not zlib's. */
static void fill_crc_table(uint32_t table[256])
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        table[byte] = byte;
        for (int bit = 0; bit < 8; bit++)
            table[byte] = table[byte] >> 1 ^ (table[byte] & 1 ? 0x82F63B78 : 0);
    }
}

static uint32_t checksum(const Board *board, const void *bytes, int64_t size)
{
    uint32_t crc = UINT32_MAX;
    for (int64_t i = 0; i < size; i++)
        crc = board->crc_table[(crc ^ ((const uint8_t *)bytes)[i]) & 255] ^ crc >> 8;
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}

static void write_checked(const Board *board, const void *bytes, int64_t size)
{
    fwrite(bytes, 1, (size_t)size, board->file);
    fwrite(&(uint32_t){checksum(board, bytes, size)}, CHECKSUM_BYTES, 1, board->file);
}

static bool fail(const char *path, Error *error)
{
    return error_system(error, "cannot write %s: %s", path, strerror(errno));
}

static bool write_event(const Board *board, int64_t step, unsigned field, const void *bytes, int64_t size, Error *error)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    Arena arena = {0};
    Protobuf event = {0};
    protobuf_double(&arena, &event, EVENT_TIME, (double)now.tv_sec + 1e-9 * (double)now.tv_nsec);
    protobuf_integer(&arena, &event, EVENT_STEP, step);
    protobuf_bytes(&arena, &event, field, bytes, size);
    write_checked(board, &event.count, LENGTH_BYTES);
    write_checked(board, event.items, event.count);
    arena_free(&arena);
    return (fflush(board->file) == 0 && !ferror(board->file)) || fail(board->path, error);
}

/* The bytes before the first record that is past `step`, or that a crash has spoilt. */
static int64_t bytes_through(Board *board, Mapping file, int64_t step)
{
    int64_t kept = 0;
    for (int64_t length = 0; kept + HEAD_BYTES <= file.size; kept += HEAD_BYTES + length + CHECKSUM_BYTES) {
        const uint8_t *event = file.bytes + kept + HEAD_BYTES;
        memcpy(&length, file.bytes + kept, LENGTH_BYTES);
        if (length <= STEP_OFFSET || length > file.size - kept - HEAD_BYTES - CHECKSUM_BYTES ||
            memcmp(event + length, &(uint32_t){checksum(board, event, length)}, CHECKSUM_BYTES) != 0)
            break;
        const int64_t at = get_varint(event + STEP_OFFSET, length - STEP_OFFSET);
        if (at > step)
            break;
        board->held = at > board->held ? at : board->held;
    }
    return kept;
}

static bool cut_back(Board *board, const char *path, int64_t step, Error *error)
{
    Mapping file;
    if (!file_map(&file, path, error))
        return false;
    const int64_t kept = bytes_through(board, file, step);
    file_unmap(&file);
    return (kept ? truncate(path, kept) : unlink(path)) == 0 || fail(path, error);
}

/* ---- The output ---- */

/* The second event makes a TensorBoard that is running forget the steps that were cut. */
static bool start_file(Board *board, Arena *arena, const char *folder, Error *error)
{
    static const char version[] = "brain.Event:2";
    Protobuf start = {0};
    protobuf_integer(arena, &start, SESSION_STATUS, STATUS_START);
    const int64_t first = board->held + 1;
    board->path =
        text_format(arena, "%s/" FILE_PREFIX "%lld.%012" PRId64 ".ftrain", folder, (long long)time(NULL), first);
    board->file = fopen(board->path, "we");
    return (board->file || fail(board->path, error)) &&
           write_event(board, first, EVENT_VERSION, version, sizeof version - 1, error) &&
           write_event(board, first, EVENT_SESSION, start.items, start.count, error);
}

static bool board_open(void **out, const LogSetup *setup, Error *error)
{
    if (!setup->settings->log.tensorboard)
        return true;
    Board *board = *out = ARENA_NEW(setup->arena, Board, 1);
    fill_crc_table(board->crc_table);
    const char *folder = path_join(setup->arena, setup->folder->path, "tensorboard");
    NameList names;
    if (!folder_create(folder, error) || !folder_list(&names, setup->arena, folder, error))
        return false;
    for (int64_t i = 0; i < names.count; i++)
        if (text_starts_with(names.items[i], FILE_PREFIX) && text_ends_with(names.items[i], ".ftrain") &&
            !cut_back(board, path_join(setup->arena, folder, names.items[i]), setup->logged, error))
            return false;
    return start_file(board, setup->arena, folder, error);
}

static bool board_begin(void *output, Error *error)
{
    (void)error;
    ((Board *)output)->held = 0;
    return true;
}

static bool board_line(void *output, const MetricsLine *line, Error *error)
{
    const Board *board = output;
    if (line->step <= board->held)
        return true;
    Arena arena = {0};
    Protobuf summary = {0};
    const char *key = NULL;
    json_t *number = NULL;
    json_object_foreach (line->values, key, number) {
        if (!json_is_number(number) || text_equal(key, "step"))
            continue;
        Protobuf value = {0};
        protobuf_bytes(&arena, &value, VALUE_TAG, key, (int64_t)strlen(key));
        protobuf_float(&arena, &value, VALUE_NUMBER, (float)json_number_value(number));
        protobuf_bytes(&arena, &summary, SUMMARY_VALUE, value.items, value.count);
    }
    const bool written = write_event(board, line->step, EVENT_SUMMARY, summary.items, summary.count, error);
    arena_free(&arena);
    return written;
}

static Protobuf picture_summary(Arena *arena, Mapping png)
{
    static const char tag[] = "preview";
    const Shape shape = picture_png_shape(png);
    Protobuf image = {0}, value = {0}, summary = {0};
    protobuf_integer(arena, &image, IMAGE_HEIGHT, shape.dim[1]);
    protobuf_integer(arena, &image, IMAGE_WIDTH, shape.dim[2]);
    protobuf_integer(arena, &image, IMAGE_CHANNELS, shape.dim[0]);
    protobuf_bytes(arena, &image, IMAGE_PNG, png.bytes, png.size);
    protobuf_bytes(arena, &value, VALUE_TAG, tag, sizeof tag - 1);
    protobuf_bytes(arena, &value, VALUE_IMAGE, image.items, image.count);
    protobuf_bytes(arena, &summary, SUMMARY_VALUE, value.items, value.count);
    return summary;
}

static bool board_preview(void *output, int64_t step, const char *path, Error *error)
{
    const Board *board = output;
    Mapping png;
    if (step <= board->held)
        return true;
    if (!file_map(&png, path, error))
        return false;
    Arena arena = {0};
    const Protobuf summary = picture_summary(&arena, png);
    const bool written = write_event(board, step, EVENT_SUMMARY, summary.items, summary.count, error);
    arena_free(&arena);
    file_unmap(&png);
    return written;
}

static bool board_close(void *output, Error *error)
{
    const Board *board = output;
    return !board->file || fclose(board->file) == 0 || fail(board->path, error);
}

const LogOutput tensorboard_output = {.name = "log.tensorboard",
                                      .open = board_open,
                                      .begin = board_begin,
                                      .line = board_line,
                                      .preview = board_preview,
                                      .close = board_close};

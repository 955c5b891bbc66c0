/* PNG files, through libpng, which reports a failure by a longjmp. */
#include "data/formats/format.h"

#include <png.h>
#include <zlib.h>

enum { PNG_FIRST_CHUNK = 8, PNG_CHUNK_FRAME = 12 };

/* A stream that unpacks to far more than its picture needs was not written by an honest encoder. */
static bool png_unpacks_beyond(Mapping file, int64_t most)
{
    uint8_t discarded[1 << 16];
    z_stream stream = {0};
    int status = inflateInit(&stream);
    for (int64_t at = PNG_FIRST_CHUNK; status == Z_OK && at < file.size;) {
        const int64_t length = big_endian(file.bytes + at, 4);
        stream.next_in = (uint8_t *)file.bytes + at + 8;
        stream.avail_in = holds(file, at + 4, "IDAT") ? (uInt)length : 0;
        while (status == Z_OK && stream.avail_in && (int64_t)stream.total_out <= most) {
            stream.next_out = discarded;
            stream.avail_out = sizeof discarded;
            status = inflate(&stream, Z_NO_FLUSH);
        }
        at += PNG_CHUNK_FRAME + length;
    }
    const bool beyond = (int64_t)stream.total_out > most || status < 0;
    inflateEnd(&stream);
    return beyond;
}

/* Cuts `file` down to its whole chunks before the end marker, and says whether that is there. */
static bool check_chunks(Extent *out, bool *is_ended, Mapping *file, Error *error)
{
    enum { HEADER_BYTES = 13 };
    int64_t at = PNG_FIRST_CHUNK;
    while (!(*is_ended = holds(*file, at + 4, "IEND")) && at + PNG_CHUNK_FRAME <= file->size) {
        const int64_t length = big_endian(file->bytes + at, 4);
        if (at + PNG_CHUNK_FRAME + length > file->size)
            return refuse_truncated(error);
        const uint8_t *type = file->bytes + at + 4;
        const bool critical = *type < 'a';
        if (critical && (int64_t)crc32(0, type, (uInt)length + 4) != big_endian(type + 4 + length, 4))
            return refuse_damaged(error);
        if (holds(*file, at + 4, "IHDR") && length == HEADER_BYTES && !out->width)
            *out = (Extent){big_endian(type + 4, 4), big_endian(type + 8, 4)};
        at += PNG_CHUNK_FRAME + length;
    }
    file->size = int_min(at, file->size);
    return *is_ended || out->width || refuse_truncated(error);
}

static bool check_unpacked_size(Extent extent, Mapping file, Error *error)
{
    enum { WIDEST_PIXEL = 8, BEST_RATIO = 1032, HARMLESS_BYTES = 32 << 20 };
    const int64_t most = (extent.width + 1) * extent.height * WIDEST_PIXEL + HARMLESS_BYTES;
    return (file.size * BEST_RATIO >= extent.width * extent.height / 8 &&
            (file.size * BEST_RATIO <= most || !png_unpacks_beyond(file, most))) ||
           refuse_damaged(error);
}

/* The message is dropped: libpng's name its own internals. */
static void jump_back(png_structp png, png_const_charp message)
{
    (void)message;
    png_longjmp(png, 1);
}

static void stay_quiet(png_structp png, png_const_charp message)
{
    (void)png, (void)message;
}

static void take_bytes(png_structp png, png_bytep to, size_t count)
{
    Mapping *rest = png_get_io_ptr(png);
    if ((int64_t)count > rest->size)
        png_error(png, "truncated");
    memcpy(to, rest->bytes, count);
    rest->bytes += count;
    rest->size -= (int64_t)count;
}

/* As in Pillow, gamma and colour profiles are not applied. */
static bool read_pixels(png_structp png, png_infop info, Canvas *canvas)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    const Extent extent = canvas->extent;
    /* Only what makes the pixels is read, so that no other chunk is unpacked. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_read_info(png, info);
    if (png_get_image_width(png, info) != extent.width || png_get_image_height(png, info) != extent.height)
        return false;
    const bool deep = png_get_bit_depth(png, info) == 16;
    png_set_expand(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, UINT16_MAX, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    const int64_t samples = extent.width * extent.height * RGBA;
    uint8_t *rows = deep ? ARENA_NEW(&canvas->arena, uint8_t, 2 * samples) : canvas->pixels;
    for (int64_t row = 0; row < passes * extent.height; row++)
        png_read_row(png, rows + row % extent.height * (extent.width * RGBA << deep), NULL);
    for (int64_t i = 0; deep && i < samples; i++)
        canvas->pixels[i] =
            i % RGBA == RGB ? rows[2 * i] : canvas_level(canvas, DTYPE_U16, (double)big_endian(rows + 2 * i, 2));
    return true;
}

/* Without its end marker a file is whole if it has all its rows. */
static bool decode_png(Canvas *canvas, Mapping file, Error *error)
{
    Extent extent = {0};
    bool is_ended = false;
    if (!check_chunks(&extent, &is_ended, &file, error))
        return false;
    if (!is_ended && canvas->options.first_rules)
        return refuse_truncated(error);
    if (!check_extent(extent, error) || !check_unpacked_size(extent, file, error) ||
        !canvas_allocate(canvas, extent, error))
        return false;
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, NULL, jump_back, stay_quiet);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &file, take_bytes);
    const bool good = info && read_pixels(png, info, canvas);
    png_destroy_read_struct(&png, &info, NULL);
    return good || (is_ended ? refuse_damaged : refuse_truncated)(error);
}

typedef struct {
    Arena *arena;
    LIST(uint8_t) bytes;
} Encoded;

/* NOLINTNEXTLINE(readability-non-const-parameter): libpng gives the type */
static void give_bytes(png_structp png, png_bytep from, size_t count)
{
    Encoded *encoded = png_get_io_ptr(png);
    for (size_t i = 0; i < count; i++)
        LIST_PUSH(encoded->arena, encoded->bytes, from[i]);
}

static void flush_nothing(png_structp png)
{
    (void)png;
}

static bool write_pixels(png_structp png, png_infop info, const Raster *raster)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png, info, (png_uint_32)raster->extent.width, (png_uint_32)raster->extent.height, 8,
                 raster->channels == 1 ? PNG_COLOR_TYPE_GRAY : PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    for (const char *const *caption = raster->captions; caption && *caption; caption += 2) {
        const png_text text = {
            .compression = PNG_ITXT_COMPRESSION_NONE, .key = (char *)caption[0], .text = (char *)caption[1]};
        png_set_text(png, info, &text, 1);
    }
    png_set_text(png, info, &(png_text){.compression = PNG_ITXT_COMPRESSION_NONE, .key = "Software", .text = "ftrain"},
                 1);
    png_write_info(png, info);
    for (int64_t row = 0; row < raster->extent.height; row++)
        png_write_row(png, raster->pixels + row * raster->extent.width * raster->channels);
    png_write_end(png, NULL);
    return true;
}

static bool encode_png(Mapping *out, Arena *arena, Raster raster)
{
    Encoded encoded = {.arena = arena};
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, jump_back, stay_quiet);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, &encoded, give_bytes, flush_nothing);
    const bool made = info && write_pixels(png, info, &raster);
    png_destroy_write_struct(&png, &info);
    *out = (Mapping){.bytes = encoded.bytes.items, .size = encoded.bytes.count};
    return made;
}

static bool is_signed_png(Mapping file)
{
    static const char chunk[] = "iTXtSoftware\0\0\0\0\0ftrain";
    return holds(file, 0, "\x89PNG") && memmem(file.bytes, (size_t)file.size, chunk, sizeof chunk - 1);
}

const Codec png_codec = {decode_png, encode_png, is_signed_png};

Shape picture_png_shape(Mapping png)
{
    enum { WIDTH_AT = 16, HEIGHT_AT = 20, COLOURS_AT = 25 };
    if (png.size <= COLOURS_AT || !holds(png, 0, "\x89PNG"))
        return SHAPE(0, 0, 0);
    return SHAPE(png.bytes[COLOURS_AT] == PNG_COLOR_TYPE_GRAY ? 1 : RGB, big_endian(png.bytes + HEIGHT_AT, 4),
                 big_endian(png.bytes + WIDTH_AT, 4));
}

/* TIFF files, through libtiff. Grey and RGB samples are read as they are stored, since its own conversion to RGBA would
 * cut deep ones to 8 bits. */
#include "data/formats/format.h"

#include <pthread.h>
#include <tiffio.h>

/* ---- A file in memory ---- */

typedef struct {
    Mapping file;
    uint64_t at;
    bool is_truncated; /* libtiff passes over a tag that it cannot read, even the palette */
} Stream;

static tmsize_t take_bytes(thandle_t context, void *to, tmsize_t wanted)
{
    Stream *stream = context;
    const int64_t count =
        stream->at < (uint64_t)stream->file.size ? int_min(wanted, stream->file.size - (int64_t)stream->at) : 0;
    stream->is_truncated |= count < wanted;
    if (count > 0)
        memcpy(to, stream->file.bytes + stream->at, (size_t)count);
    stream->at += (uint64_t)count;
    return count;
}

static toff_t file_size(thandle_t context)
{
    return (toff_t)((const Stream *)context)->file.size;
}

static toff_t seek(thandle_t context, toff_t offset, int whence)
{
    Stream *stream = context;
    return stream->at = offset + (whence == SEEK_CUR ? stream->at : whence == SEEK_END ? file_size(context) : 0);
}

static int close_nothing(thandle_t context)
{
    (void)context;
    return 0;
}

/* Each thread's own, since libtiff's handlers are the whole process's. */
static _Thread_local bool has_complained;

/* A decoder may find a strip cut or garbled, say so, and carry on. */
static void hear(const char *module, const char *format, va_list arguments)
{
    (void)format, (void)arguments;
    has_complained |= module && (text_equal(module, "JPEGLib") || strstr(module, "Decode"));
}

static void set_handlers(void)
{
    TIFFSetErrorHandler(hear);
    TIFFSetWarningHandler(hear);
}

/* ---- Samples as stored ---- */

typedef struct {
    DType dtype;
    uint16_t photometric, samples;
    int colours; /* the first samples of a pixel: 1 or 3 */
    bool has_alpha, is_premultiplied, is_planar;
    Extent piece; /* of a tile, or of a strip */
} Storage;

static uint16_t tag(TIFF *tiff, uint32_t name)
{
    uint16_t value = 0;
    TIFFGetFieldDefaulted(tiff, name, &value);
    return value;
}

static int64_t long_tag(TIFF *tiff, uint32_t name)
{
    uint32_t value = 0;
    TIFFGetFieldDefaulted(tiff, name, &value);
    return value;
}

static DType sample_type(TIFF *tiff)
{
    const int format = tag(tiff, TIFFTAG_SAMPLEFORMAT);
    const int letter = format == SAMPLEFORMAT_IEEEFP ? 'F' : format == SAMPLEFORMAT_INT ? 'I' : 'U';
    Label name;
    snprintf(name.text, sizeof name.text, "%c%d", letter, tag(tiff, TIFFTAG_BITSPERSAMPLE));
    return format <= SAMPLEFORMAT_VOID ? dtype_from_name(name.text) : DTYPE_NONE;
}

static Storage describe_storage(TIFF *tiff, Extent extent)
{
    Storage storage = {sample_type(tiff), tag(tiff, TIFFTAG_PHOTOMETRIC), tag(tiff, TIFFTAG_SAMPLESPERPIXEL),
                       .is_planar = tag(tiff, TIFFTAG_PLANARCONFIG) == PLANARCONFIG_SEPARATE};
    storage.colours = storage.photometric == PHOTOMETRIC_RGB ? RGB : 1;
    uint16_t extra = 0, *kinds = NULL;
    TIFFGetFieldDefaulted(tiff, TIFFTAG_EXTRASAMPLES, &extra, &kinds);
    storage.has_alpha = extra > 0 && kinds[0] != EXTRASAMPLE_UNSPECIFIED;
    storage.is_premultiplied = extra > 0 && kinds[0] == EXTRASAMPLE_ASSOCALPHA;
    storage.piece = TIFFIsTiled(tiff)
                        ? (Extent){long_tag(tiff, TIFFTAG_TILEWIDTH), long_tag(tiff, TIFFTAG_TILELENGTH)}
                        : (Extent){extent.width, int_min(extent.height, long_tag(tiff, TIFFTAG_ROWSPERSTRIP))};
    return storage;
}

static void put_sample(Canvas *canvas, uint8_t *pixel, const Storage *storage, int channel, double sample)
{
    const DType dtype = storage->dtype;
    if (channel < storage->colours) {
        const uint8_t level = dtype == DTYPE_U8 ? (uint8_t)sample : canvas_level(canvas, dtype, sample);
        memset(pixel + channel, storage->photometric == PHOTOMETRIC_MINISWHITE ? UINT8_MAX - level : level,
               RGB / (size_t)storage->colours);
    } else if (channel == storage->colours && storage->has_alpha) {
        pixel[RGB] = dtype == DTYPE_U8 ? (uint8_t)sample : canvas_level(&(Canvas){0}, dtype, sample);
    }
}

static bool read_piece(Canvas *canvas, TIFF *tiff, const Storage *storage, uint8_t *buffer, Extent corner, int plane)
{
    const int64_t step = storage->is_planar ? 1 : storage->samples, width = storage->piece.width;
    const int64_t rows = int_min(storage->piece.height, canvas->extent.height - corner.height);
    const int64_t size = rows * width * step * dtype_bytes(storage->dtype);
    const uint32_t x = (uint32_t)corner.width, y = (uint32_t)corner.height;
    if ((TIFFIsTiled(tiff)
             ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, x, y, 0, (uint16_t)plane), buffer, size)
             : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, y, (uint16_t)plane), buffer, size)) != size)
        return false;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < int_min(width, canvas->extent.width - x); column++)
            for (int i = 0; i < step; i++)
                put_sample(canvas, canvas->pixels + ((y + row) * canvas->extent.width + x + column) * RGBA, storage,
                           plane + i, dtype_get(storage->dtype, buffer, (row * width + column) * step + i));
    return true;
}

static bool read_samples(Canvas *canvas, TIFF *tiff, const Storage *storage)
{
    const Extent piece = storage->piece;
    uint8_t *buffer = arena_alloc(&canvas->arena, (size_t)(piece.width * piece.height * storage->samples),
                                  (size_t)dtype_bytes(storage->dtype));
    memset(canvas->pixels, UINT8_MAX, (size_t)(canvas->extent.width * canvas->extent.height * RGBA));
    for (int plane = 0; plane < (storage->is_planar ? storage->samples : 1); plane++)
        for (int64_t y = 0; y < canvas->extent.height; y += piece.height)
            for (int64_t x = 0; x < canvas->extent.width; x += piece.width)
                if (!read_piece(canvas, tiff, storage, buffer, (Extent){x, y}, plane))
                    return false;
    return true;
}

/* ---- The picture ---- */

/* Colours that are already multiplied by their alpha only lack the white behind them. */
static void put_on_white(Canvas *canvas)
{
    uint8_t *end = canvas->pixels + canvas->extent.width * canvas->extent.height * RGBA;
    for (uint8_t *pixel = canvas->pixels; pixel < end; pixel += RGBA)
        for (int channel = 0, behind = UINT8_MAX - pixel[RGB]; channel < RGBA; channel++)
            pixel[channel] = (uint8_t)int_min(pixel[channel] + behind, UINT8_MAX);
}

/* What comes first in such a file is only a preview. */
static bool is_camera_raw(TIFF *tiff, Mapping file)
{
    uint8_t *version = NULL;
    return holds(file, 8, "CR\2") || long_tag(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE ||
           TIFFGetField(tiff, TIFFTAG_DNGVERSION, &version);
}

/* Refuses a file that lacks the bytes of one of its strips or tiles, or has too few for so many pixels. */
static bool check_pieces(TIFF *tiff, const Storage *storage, Extent extent, Mapping file, Error *error)
{
    enum { DENSEST = 1 << 15, HARMLESS_PIXELS = 1 << 20 };
    const int64_t area = extent.width * extent.height;
    if (!check_extent(storage->piece, error) ||
        storage->piece.width * storage->piece.height > 4 * area + HARMLESS_PIXELS)
        return refuse_damaged(error);
    const uint32_t count = TIFFIsTiled(tiff) ? TIFFNumberOfTiles(tiff) : TIFFNumberOfStrips(tiff);
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t offset = TIFFGetStrileOffset(tiff, i), size = TIFFGetStrileByteCount(tiff, i);
        if (size == 0 || offset > (uint64_t)file.size || size > (uint64_t)file.size - offset)
            return refuse_truncated(error);
    }
    return area <= file.size * DENSEST || refuse_truncated(error);
}

static bool read_tiff(Canvas *canvas, TIFF *tiff, Mapping file, Error *error)
{
    if (is_camera_raw(tiff, file))
        return error_input(error, "it is a camera's raw file" CONVERT);
    const Extent extent = {long_tag(tiff, TIFFTAG_IMAGEWIDTH), long_tag(tiff, TIFFTAG_IMAGELENGTH)};
    const Storage storage = describe_storage(tiff, extent);
    if (!check_extent(extent, error) || !check_pieces(tiff, &storage, extent, file, error))
        return false;
    const bool plain = storage.photometric <= PHOTOMETRIC_RGB && storage.dtype != DTYPE_NONE;
    if (plain && (storage.samples < storage.colours || storage.samples > storage.colours + 1))
        return error_input(error, "it has %d channels, which are not grey or RGB; store it as a tensors file",
                           storage.samples);
    if (!TIFFIsCODECConfigured(tag(tiff, TIFFTAG_COMPRESSION)) || (!plain && !TIFFRGBAImageOK(tiff, (char[1024]){0})))
        return error_input(error, "it is a TIFF with a compression or samples that libtiff does not read" CONVERT);
    /* Asked for the file's own orientation, libtiff leaves the rows as they are stored. */
    canvas->orientation = (int)int_min(tag(tiff, TIFFTAG_ORIENTATION), ORIENTATION_LEFTBOT);
    if (!canvas_allocate(canvas, extent, error))
        return false;
    has_complained = false;
    if (!(plain ? read_samples(canvas, tiff, &storage)
                : TIFFReadRGBAImageOriented(tiff, (uint32_t)extent.width, (uint32_t)extent.height,
                                            (uint32_t *)(void *)canvas->pixels, canvas->orientation, true)) ||
        has_complained)
        return refuse_damaged(error);
    if (!plain || storage.is_premultiplied)
        put_on_white(canvas);
    if (TIFFReadDirectory(tiff) && !(long_tag(tiff, TIFFTAG_SUBFILETYPE) & FILETYPE_REDUCEDIMAGE))
        canvas->doubt = "it has several pages, and only the first is read";
    return true;
}

static bool decode_tiff(Canvas *canvas, Mapping file, Error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, set_handlers);
    Stream stream = {.file = file};
    TIFF *tiff = TIFFClientOpen("", "rm", &stream, take_bytes, take_bytes, seek, close_nothing, file_size, NULL, NULL);
    const bool read = stream.is_truncated ? refuse_truncated(error)
                      : tiff              ? read_tiff(canvas, tiff, file, error)
                                          : refuse_damaged(error);
    if (tiff)
        TIFFClose(tiff);
    return read;
}

const Codec tiff_codec = {.decode = decode_tiff};

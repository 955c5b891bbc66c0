/* JPEG files, through libjpeg-turbo, which reports a failure by a longjmp. */
#include "data/formats/format.h"

#include <jpeglib.h>
#include <setjmp.h>
#include <stdlib.h>

/* It needs jpeglib.h before it. */
#include <jerror.h>

enum { QUALITY = 95, MOST_SCANS = 500 };

/* libjpeg only warns of a file that is cut or garbled, and makes up the rest. It warns of harmless oddities too. */
typedef struct {
    struct jpeg_error_mgr manager;
    jmp_buf failure;
    bool lacks_end, has_lost_pixels, has_bytes_left_over;
    bool was_odd_at_first; /* the first warning was a harmless one */
} Complaints;

static void jump_back(j_common_ptr codec)
{
    longjmp(((Complaints *)codec->err)->failure, 1);
}

static void hear(j_common_ptr codec, int level)
{
    Complaints *heard = (Complaints *)codec->err;
    const int code = heard->manager.msg_code;
    if (level >= 0 || !codec->is_decompressor)
        return;
    const bool loses = code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
    heard->has_lost_pixels |= loses;
    heard->lacks_end |= code == JWRN_JPEG_EOF;
    heard->has_bytes_left_over |= code == JWRN_EXTRANEOUS_DATA && ((j_decompress_ptr)codec)->input_scan_number > 0;
    heard->was_odd_at_first |= heard->manager.num_warnings++ == 0 && !loses && !heard->lacks_end;
}

static struct jpeg_error_mgr *listen(Complaints *complaints)
{
    *complaints = (Complaints){0};
    jpeg_std_error(&complaints->manager);
    complaints->manager.error_exit = jump_back;
    complaints->manager.emit_message = hear;
    return &complaints->manager;
}

/* Each scan goes over all pixels, and takes only a few bytes. */
static void limit_scans(j_common_ptr codec)
{
    if (((j_decompress_ptr)codec)->input_scan_number > MOST_SCANS)
        jump_back(codec);
}

/* Adobe's programs, which write the JPEGs that have inks, store 255 for no ink. */
static void inks_to_rgba(uint8_t *pixels, int64_t count)
{
    for (uint8_t *pixel = pixels; pixel < pixels + count * RGBA; pixel += RGBA) {
        for (int channel = 0; channel < RGB; channel++)
            pixel[channel] = (uint8_t)((pixel[channel] * pixel[RGB] + 127) / 255);
        pixel[RGB] = UINT8_MAX;
    }
}

/* A file that is cut between two scans draws no warning but that of its end. */
static bool has_every_scan(const struct jpeg_decompress_struct *decoder)
{
    for (int channel = 0; channel < decoder->num_components; channel++) {
        for (int i = 0; decoder->coef_bits && i < DCTSIZE2; i++)
            if (decoder->coef_bits[channel][i] != 0)
                return false;
        if (!decoder->comp_info[channel].quant_table)
            return false;
    }
    return true;
}

static bool refuse_unusual(Error *error)
{
    return error_input(error, "it is a lossless, 12-bit or arithmetic JPEG; save it as an ordinary one");
}

static bool judge(Canvas *canvas, const Complaints *heard, bool has_scans, Error *error)
{
    const bool first_rules = canvas->options.first_rules;
    /* An unfinished download may end in zeros, which decode to something and then are left over. */
    if (heard->lacks_end && (first_rules || heard->has_lost_pixels || heard->has_bytes_left_over || !has_scans))
        return refuse_truncated(error);
    if (heard->has_lost_pixels && !(first_rules && heard->was_odd_at_first))
        return refuse_damaged(error);
    if (heard->has_lost_pixels)
        canvas->doubt = "part of it is lost, but this run began with it";
    else if (heard->has_bytes_left_over)
        canvas->doubt = "it has bytes left over after its pixels, as some cameras write but as damage also leaves";
    else if (!has_scans)
        canvas->doubt = "it lacks its last scans, and so its fine detail";
    return true;
}

/* Pillow decodes with libjpeg-turbo too, so the pixels are those that PyTorch's loaders see. */
static bool read_jpeg(Canvas *canvas, struct jpeg_decompress_struct *decoder, Mapping file, Error *error)
{
    enum { PIXELS_PER_BYTE = 8 * 64 }; /* a block of 64 pixels takes a bit or more */
    Complaints *heard = (Complaints *)decoder->err;
    if (setjmp(heard->failure)) {
        const int code = heard->manager.msg_code;
        return (code == JERR_SOF_UNSUPPORTED || code == JERR_BAD_PRECISION ? refuse_unusual
                : heard->lacks_end                                         ? refuse_truncated
                                                                           : refuse_damaged)(error);
    }
    jpeg_create_decompress(decoder);
    jpeg_mem_src(decoder, file.bytes, (unsigned long)file.size);
    jpeg_read_header(decoder, TRUE);
    const Extent extent = {decoder->image_width, decoder->image_height};
    if (decoder->arith_code)
        return refuse_unusual(error);
    if (!check_extent(extent, error))
        return false;
    if (heard->lacks_end || extent.width * extent.height > (int64_t)decoder->src->bytes_in_buffer * PIXELS_PER_BYTE)
        return refuse_truncated(error);
    if (!canvas_allocate(canvas, extent, error))
        return false;
    const bool inks = decoder->out_color_space == JCS_CMYK;
    decoder->out_color_space = inks ? JCS_CMYK : JCS_EXT_RGBA;
    decoder->progress = ARENA_NEW(&canvas->arena, struct jpeg_progress_mgr, 1);
    decoder->progress->progress_monitor = limit_scans;
    jpeg_start_decompress(decoder);
    while (decoder->output_scanline < extent.height)
        jpeg_read_scanlines(decoder, &(JSAMPROW){canvas->pixels + decoder->output_scanline * extent.width * RGBA}, 1);
    const bool has_scans = has_every_scan(decoder);
    jpeg_finish_decompress(decoder);
    if (inks)
        inks_to_rgba(canvas->pixels, extent.width * extent.height);
    return judge(canvas, heard, has_scans, error);
}

static bool decode_jpeg(Canvas *canvas, Mapping file, Error *error)
{
    Complaints complaints;
    struct jpeg_decompress_struct decoder = {.err = listen(&complaints)};
    const bool read = read_jpeg(canvas, &decoder, file, error);
    jpeg_destroy_decompress(&decoder);
    return read;
}

static bool write_jpeg(uint8_t **bytes, unsigned long *size, struct jpeg_compress_struct *encoder, const Raster *raster)
{
    if (setjmp(((Complaints *)encoder->err)->failure))
        return false;
    jpeg_create_compress(encoder);
    jpeg_mem_dest(encoder, bytes, size);
    encoder->image_width = (JDIMENSION)raster->extent.width;
    encoder->image_height = (JDIMENSION)raster->extent.height;
    encoder->input_components = raster->channels;
    encoder->in_color_space = raster->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(encoder);
    jpeg_set_quality(encoder, QUALITY, TRUE);
    /* Colour keeps the full resolution, which tiny pictures need. */
    encoder->comp_info[0].h_samp_factor = encoder->comp_info[0].v_samp_factor = 1;
    jpeg_start_compress(encoder, TRUE);
    const int64_t row = raster->extent.width * raster->channels;
    while (encoder->next_scanline < encoder->image_height)
        jpeg_write_scanlines(encoder, &(JSAMPROW){(uint8_t *)raster->pixels + encoder->next_scanline * row}, 1);
    jpeg_finish_compress(encoder);
    return true;
}

static bool encode_jpeg(Mapping *out, Arena *arena, Raster raster)
{
    Complaints complaints;
    struct jpeg_compress_struct encoder = {.err = listen(&complaints)};
    uint8_t *bytes = NULL;
    unsigned long size = 0;
    const bool made = write_jpeg(&bytes, &size, &encoder, &raster);
    jpeg_destroy_compress(&encoder);
    /* Until the end libjpeg moves its buffer without telling. */
    if (made) {
        *out = (Mapping){.bytes = arena_copy(arena, bytes, size), .size = (int64_t)size};
        free(bytes);
    }
    return made;
}

/* All before the scan follows from the encoder's settings, but for the extent. Most programs have others. */
static bool is_signed_jpeg(Mapping file)
{
    enum { EXTENT_AT = 5, EXTENT_BYTES = 4 };
    Arena arena = {0};
    bool same = false;
    for (int channels = 1; channels <= RGB && !same; channels += RGB - 1) {
        Mapping own;
        if (!encode_jpeg(&own, &arena, (Raster){(uint8_t[RGB]){0}, {1, 1}, channels, NULL}))
            break;
        const int64_t extent = (uint8_t *)memmem(own.bytes, (size_t)own.size, "\xFF\xC0", 2) - own.bytes + EXTENT_AT;
        const int64_t scan = (uint8_t *)memmem(own.bytes, (size_t)own.size, "\xFF\xDA", 2) - own.bytes;
        same = file.size > scan;
        for (int64_t at = 0; same && at < scan; at++)
            same = file.bytes[at] == own.bytes[at] || (at >= extent && at < extent + EXTENT_BYTES);
    }
    arena_free(&arena);
    return same;
}

const Codec jpeg_codec = {decode_jpeg, encode_jpeg, is_signed_jpeg};

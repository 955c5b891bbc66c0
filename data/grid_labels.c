/* Wraps labels, and draws them in stb_easy_font. */
#include "data/grid_labels.h"

#include "core/base/escape.h"
#include "core/base/integer.h"
#include "core/base/text.h"

#include <stb/stb_easy_font.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* Lengths are in the font's own pixels. */
enum { LINE = 10, GAP = 3, SIDE_WIDTH = 100, LONGEST = 240, MOST_LINES = 6, CELL_FOR_EACH_SCALE = 160 };
enum { PAPER = 32, INK = 235 };

static char *to_ascii(Arena *arena, const char *text)
{
    uint8_t *bare = NULL;
    utf8proc_map((const uint8_t *)escape_line(arena, text), 0, &bare,
                 UTF8PROC_NULLTERM | UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT | UTF8PROC_STRIPMARK);
    char *ascii = text_copy(arena, bare ? (char *)bare : ""), *end = ascii;
    for (const uint8_t *at = bare; at && *at; at++)
        if (*at < 0x80 || *at >= 0xC0)
            *end++ = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    *end = '\0';
    free(bare);
    return ascii;
}

typedef struct {
    NameList lines;
    int64_t width;
    bool splits_words;
} Block;

/* How many characters fit, and at least one. */
static size_t fitting(const char *text, int64_t width)
{
    size_t count = 0;
    while (text[count] && (width -= stb_easy_font_width((char[]){text[count], '\0'})) >= 0)
        count++;
    return count ? count : *text != '\0';
}

/* The space that ends a line of at most `length` characters, or NULL. One after a comma is best, unless it is early. */
static const char *find_break(const char *text, size_t length)
{
    const char *comma = memrchr(text, ',', length);
    return comma && comma[1] == ' ' && comma - text > (ptrdiff_t)length / 2 ? comma + 1
                                                                            : memrchr(text, ' ', length + 1);
}

static Block wrap(Arena *arena, const char *label, int64_t width, int64_t most_lines)
{
    Block block = {0};
    for (const char *rest = to_ascii(arena, label); *rest && block.lines.count < most_lines;) {
        size_t length = fitting(rest, width);
        const bool is_cut = rest[length] && block.lines.count == most_lines - 1;
        const char *space = rest[length] ? find_break(rest, length) : NULL;
        block.splits_words |= rest[length] && !space;
        length = is_cut ? fitting(rest, width - stb_easy_font_width("..")) : space ? (size_t)(space - rest) : length;
        char *line = text_format(arena, "%.*s%s", (int)length, rest, is_cut ? ".." : "");
        LIST_PUSH(arena, block.lines, line);
        block.width = int_max(block.width, stb_easy_font_width(line));
        rest += length + strspn(rest + length, " ");
    }
    return block;
}

typedef struct {
    Picture picture;
    uint8_t *pixels;
    int64_t scale;
} Sheet;

/* Where a block's first line starts, in the sheet's pixels. Turned text runs downwards, with later lines to its left.
 */
typedef struct {
    int64_t x, y;
    bool turned;
} Pen;

static void plot(const Sheet *sheet, Pen pen, int64_t along, int64_t down)
{
    const Picture *picture = &sheet->picture;
    const int64_t x = pen.x + (pen.turned ? -down : along), y = pen.y + (pen.turned ? along : down);
    for (int64_t channel = 0; channel < picture->channels; channel++)
        if (x >= 0 && x < picture->width && y < picture->height)
            sheet->pixels[(channel * picture->height + y) * picture->width + x] = INK;
}

static void draw_block(Arena *arena, const Sheet *sheet, Pen pen, const Block *block)
{
    enum { MOST_STROKES = 16 }; /* of a character */
    typedef struct {
        struct {
            float x, y, z, colour;
        } corners[4];
    } Stroke;
    const int64_t scale = sheet->scale;
    for (int64_t line = 0; line < block->lines.count; line++) {
        char *text = (char *)block->lines.items[line];
        const size_t room = MOST_STROKES * strlen(text);
        Stroke *strokes = ARENA_NEW(arena, Stroke, room);
        const int count =
            stb_easy_font_print(0, (float)(line * LINE), text, NULL, strokes, (int)(room * sizeof *strokes));
        for (const Stroke *at = strokes; at < strokes + count; at++)
            for (int64_t y = scale * (int64_t)at->corners[0].y; y < scale * (int64_t)at->corners[2].y; y++)
                for (int64_t x = scale * (int64_t)at->corners[0].x; x < scale * (int64_t)at->corners[2].x; x++)
                    plot(sheet, pen, x, y);
    }
}

/* The labels under the columns. They are turned if a word is wider than its column. */
typedef struct {
    Block *blocks;
    bool turned;
    int64_t band; /* the height of each row of them */
} Footer;

static Footer lay_out_footer(Arena *arena, NameList labels, int64_t column)
{
    Footer footer = {.blocks = ARENA_NEW(arena, Block, labels.count)};
    for (int64_t i = 0; i < labels.count; i++) {
        footer.blocks[i] = wrap(arena, labels.items[i], column - GAP, MOST_LINES);
        footer.turned |= footer.blocks[i].splits_words;
    }
    for (int64_t i = 0; i < labels.count; i++) {
        Block *block = &footer.blocks[i];
        if (footer.turned)
            *block = wrap(arena, labels.items[i], LONGEST, int_min(column / LINE, MOST_LINES));
        const int64_t height = footer.turned ? block->width : block->lines.count * LINE;
        footer.band = int_max(footer.band, height ? height + 2 * GAP : 0);
    }
    return footer;
}

static Sheet enlarge(Arena *arena, Picture grid, int64_t height, int64_t width, int64_t scale)
{
    const int64_t bytes = grid.channels * height * width;
    uint8_t *pixels = memset(ARENA_NEW(arena, uint8_t, bytes), PAPER, (size_t)bytes);
    for (int64_t channel = 0; channel < grid.channels; channel++)
        for (int64_t y = 0; y < grid.height; y++)
            memcpy(pixels + (channel * height + y) * width, grid.pixels + (channel * grid.height + y) * grid.width,
                   (size_t)grid.width);
    return (Sheet){{grid.channels, height, width, pixels}, pixels, scale};
}

Picture picture_label_grid(Arena *arena, Picture grid, GridLabels labels)
{
    const int64_t scale = int_max(1, labels.cell.width / CELL_FOR_EACH_SCALE), columns = labels.grid.columns;
    const int64_t rows = divide_up(labels.grid.group, columns), column = labels.cell.width + GRID_BORDER;
    /* Groups that are lower than a line still get one each. */
    const int64_t group_height = int_max(rows * (labels.cell.height + GRID_BORDER), LINE * scale);
    const int64_t lines = group_height / scale / LINE;
    Block *sides = ARENA_NEW(arena, Block, labels.groups.count);
    int64_t side = 0;
    for (int64_t i = 0; i < labels.groups.count; i++) {
        sides[i] = wrap(arena, labels.groups.items[i], int_max(SIDE_WIDTH, 2 * LONGEST / (lines + 1)), lines);
        side = int_max(side, sides[i].width + 2 * GAP);
    }
    const Footer footer = lay_out_footer(arena, labels.members, column / scale);
    const int64_t height =
        int_max(grid.height + rows * footer.band * scale, labels.groups.count * group_height + GRID_BORDER);
    const Sheet sheet = enlarge(arena, grid, height, grid.width + side * scale, scale);
    for (int64_t i = 0; i < labels.groups.count; i++)
        draw_block(arena, &sheet, (Pen){.x = grid.width + GAP * scale, .y = i * group_height + GRID_BORDER}, &sides[i]);
    for (int64_t i = 0; i < labels.members.count; i++) {
        const Block *block = &footer.blocks[i];
        const int64_t middle = i % columns * column + (column + GRID_BORDER) / 2;
        const Pen pen = {middle + (footer.turned ? block->lines.count * LINE - 2 : -block->width) * scale / 2,
                         grid.height + (i / columns * footer.band + GAP) * scale, footer.turned};
        draw_block(arena, &sheet, pen, block);
    }
    return sheet.picture;
}

/* Labels in the margins of a grid. */
#include "core/base/integer.h"
#include "data/grid_labels.h"
#include "tests/support/scratch.h"

enum { COLUMNS = 3 };

typedef struct {
    Picture grid, labelled;
} Pair;

/* Two groups of black cells. Only the middle column and the second group are labelled. */
static Pair label(Arena *arena, int64_t side, const char *text)
{
    const Picture cell = {3, side, side, ARENA_NEW(arena, uint8_t, 3 * side * side)};
    const Picture cells[] = {cell, cell, cell, cell, cell, cell};
    const GridLabels labels = {
        cell, {COLUMNS, COLUMNS}, {(const char *[]){"", text}, 2, 2}, {(const char *[]){"", text, ""}, 3, 3}};
    const Picture grid = picture_grid(arena, cells, COUNT_OF(cells), labels.grid);
    return (Pair){grid, picture_label_grid(arena, grid, labels)};
}

static void the_grid_is_kept_and_ink_lies_only_beside_its_group_and_below_its_column(void **state)
{
    static const char *const texts[] = {"7", "ankle boot", "Smiling, Young, Wearing_Lipstick, High_Cheekbones",
                                        "caf\xc3\xa9 \xe7\x8c\xab \xff\x1b",
                                        "WWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWWW"};
    static const int64_t sides[] = {8, 28, 64, 400};
    for (int i = 0; i < COUNT_OF(texts) * COUNT_OF(sides); i++) {
        const int64_t side = sides[i % COUNT_OF(sides)], pitch = side + GRID_BORDER;
        const Pair pair = label(&((Scratch *)*state)->arena, side, texts[i / COUNT_OF(sides)]);
        int64_t beside = 0, below = 0;
        for (int64_t y = 0; y < pair.labelled.height; y++)
            for (int64_t x = 0; x < pair.labelled.width; x++) {
                const uint8_t pixel = pair.labelled.pixels[y * pair.labelled.width + x];
                if (x < pair.grid.width && y < pair.grid.height)
                    assert_int_equal(pixel, pair.grid.pixels[y * pair.grid.width + x]);
                else if (pixel > 128 && x >= pair.grid.width)
                    assert_true(++beside && y >= pitch && y < pair.grid.height + GRID_BORDER);
                else if (pixel > 128)
                    assert_true(++below && x >= pitch - 1 && x <= 2 * pitch + GRID_BORDER);
            }
        assert_true(beside > 0 && below > 0);
    }
}

static void accents_are_dropped(void **state)
{
    Arena *arena = &((Scratch *)*state)->arena;
    const Picture plain = label(arena, 28, "cafe").labelled, accented = label(arena, 28, "caf\xc3\xa9").labelled;
    assert_true(plain.width == accented.width && plain.height == accented.height);
    assert_memory_equal(plain.pixels, accented.pixels, (size_t)(plain.width * plain.height));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_grid_is_kept_and_ink_lies_only_beside_its_group_and_below_its_column),
        SCRATCH_TEST(accents_are_dropped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

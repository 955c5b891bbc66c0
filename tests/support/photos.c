/* Writes and lists them. */
#include "tests/support/photos.h"

#include "data/formats/format.h"

const char *add_picture(Scratch *scratch, const char *name, int shade)
{
    Mapping png;
    assert_true(png_codec.encode(&png, &scratch->arena, (Raster){&(uint8_t){(uint8_t)shade}, {1, 1}, 1, NULL}));
    return scratch_bytes(scratch, name, png.bytes, png.size);
}

void add_pictures(Scratch *scratch, const char *folder, const char *names)
{
    int shade = 0;
    for (char *rest = text_copy(&scratch->arena, names), *name; (name = strsep(&rest, " "));)
        add_picture(scratch, path_join(&scratch->arena, folder, name), ++shade);
    scratch_text(scratch, "a.yaml", PHOTOS_CONFIG);
}

DataOptions photos_at(Scratch *scratch, const char *name)
{
    DataOptions options = data_at("images", scratch_path(scratch, name));
    options.size = SHAPE(1);
    return options;
}

const char *rows_listed(Scratch *scratch, Dataset *dataset)
{
    Arena *arena = &scratch->arena;
    const Schema *schema = dataset_schema(dataset);
    const Column *column = schema_find(schema, "images");
    const uint8_t *images = read_column(scratch, dataset, "images", DTYPE_U8, column->shape);
    const int32_t *labels = schema->classes ? read_column(scratch, dataset, "labels", DTYPE_I32, (Shape){0}) : NULL;
    const char *text = "";
    for (int64_t row = 0; row < dataset_rows(dataset); row++) {
        const char *class = !labels               ? ""
                            : schema->class_names ? text_format(arena, ":%s", schema->class_names[labels[row]])
                                                  : text_format(arena, ":%d", labels[row]);
        text = text_format(arena, "%s%d%s ", text, images[row * column_bytes(column)], class);
    }
    dataset_close(dataset);
    return text;
}

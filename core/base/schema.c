/* Finding columns by name. */
#include "core/base/schema.h"

int schema_index(const Schema *schema, const char *name)
{
    for (int i = 0; i < schema->column_count; i++)
        if (text_equal(schema->columns[i].name, name))
            return i;
    return -1;
}

const Column *schema_find(const Schema *schema, const char *name)
{
    const int index = schema_index(schema, name);
    return index < 0 ? NULL : &schema->columns[index];
}

Schema schema_select(const Schema *schema, const char *const *names, int count)
{
    Schema selected = *schema;
    selected.column_count = 0;
    for (int i = 0; i < count; i++) {
        const Column *column = names[i] ? schema_find(schema, names[i]) : NULL;
        if (column)
            selected.columns[selected.column_count++] = *column;
    }
    return selected;
}

int64_t column_bytes(const Column *column)
{
    return shape_count(column->shape) * dtype_bytes(column->dtype);
}

Batch batch_new(Arena *arena, const Schema *schema, int64_t count)
{
    Batch batch = {.schema = schema, .count = count};
    for (int i = 0; i < schema->column_count; i++)
        batch.columns[i] = arena_alloc(arena, (size_t)count, (size_t)column_bytes(&schema->columns[i]));
    return batch;
}

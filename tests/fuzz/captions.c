/* Fuzzes tables of captions, as JSON lines and as CSV. */
#include "data/caption_table.h"
#include "tests/fuzz/targets.h"

#include <string.h>

bool fuzz_captions(Mapping input, Arena *arena, Error *error)
{
    CaptionRows rows;
    if (!caption_table_parse(&rows, arena, input, "metadata.jsonl", error) &&
        !caption_table_parse(&rows, arena, input, "metadata.csv", error))
        return false;
    for (int64_t i = 0; i < rows.count; i++) {
        fuzz_touch(rows.items[i].file, (int64_t)strlen(rows.items[i].file));
        fuzz_touch(rows.items[i].caption, (int64_t)strlen(rows.items[i].caption));
    }
    return true;
}

/* Groups lines about files by their reasons. */
#include "data/skipped.h"

#include "core/base/integer.h"
#include "core/base/names.h"

#include <inttypes.h>
#include <string.h>

/* So few lines are not worth summing up. */
enum { FEW_LINES = 10, MOST_REASONS = 8, MOST_ENDINGS = 5 };

#define IN_FULL "`ftrain data CONFIG --all` lists every one"

/* From its colon on. */
static const char *reason_of(const char *line)
{
    const char *last = "";
    for (const char *colon = line; (colon = strstr(colon, ": ")); colon++)
        last = colon;
    return last;
}

static const char *name_of(Arena *arena, const char *line)
{
    return text_format(arena, "%.*s", (int)(strlen(line) - strlen(reason_of(line))), line);
}

/* " (7858 .ogg and 952 .txt)", or nothing if all files with that reason end alike. */
static const char *tally_endings(Arena *arena, NameList lines, const char *reason)
{
    NameList endings = {0}, shown = {0};
    for (int64_t i = 0; i < lines.count; i++) {
        if (!text_equal(reason_of(lines.items[i]), reason))
            continue;
        const char *dot = strrchr(path_name(name_of(arena, lines.items[i])), '.');
        LIST_PUSH(arena, endings, dot ? dot : "with no ending");
    }
    Occurrences counted = names_count(arena, endings.items, endings.count);
    occurrences_rank(&counted);
    int64_t rest = endings.count;
    for (int64_t i = 0; i < int_min(counted.count, MOST_ENDINGS); rest -= counted.items[i++].count)
        LIST_PUSH(arena, shown, text_format(arena, "%" PRId64 " %s", counted.items[i].count, counted.items[i].text));
    if (rest)
        LIST_PUSH(arena, shown, text_format(arena, "%" PRId64 " others", rest));
    return counted.count > 1 ? text_format(arena, " (%s)", text_join(arena, shown.items, shown.count, " and ")) : "";
}

/* `*untold` is the number of files with reasons that are too rare to get a line. */
static NameList sum_up(int64_t *untold, Arena *arena, NameList lines)
{
    const char **reasons = ARENA_NEW(arena, const char *, lines.count);
    for (int64_t i = 0; i < lines.count; i++)
        reasons[i] = reason_of(lines.items[i]);
    Occurrences groups = names_count(arena, reasons, lines.count);
    occurrences_rank(&groups);
    NameList summary = {0};
    *untold = lines.count;
    for (int64_t i = 0; i < int_min(groups.count, MOST_REASONS); i++) {
        const Occurrence *group = &groups.items[i];
        const char *line = lines.items[group->first];
        *untold -= group->count;
        LIST_PUSH(arena, summary,
                  group->count == 1
                      ? line
                      : text_format(arena, "%s and %" PRId64 " more%s%s", name_of(arena, line), group->count - 1,
                                    group->text, tally_endings(arena, lines, group->text)));
    }
    return summary;
}

static void report(const char *source, NameList lines, const Decoding *decoding, bool are_skipped)
{
    Arena arena = {0};
    int64_t untold = 0;
    const NameList shown = decoding->in_full || lines.count <= FEW_LINES ? lines : sum_up(&untold, &arena, lines);
    for (int64_t i = 0; i < shown.count; i++) {
        if (are_skipped && decoding->skipped)
            decoding->skipped(source, shown.items[i]);
        else
            warning("%s%s", are_skipped ? "skipping " : "", path_join(&arena, source, shown.items[i]));
    }
    if (untold)
        note("and %" PRId64 " more, for other reasons; " IN_FULL "\n", untold);
    else if (shown.count < lines.count)
        note(IN_FULL "\n");
    arena_free(&arena);
}

void report_skipped(const char *source, NameList lines, const Decoding *decoding)
{
    report(source, lines, decoding, true);
}

void report_doubted(const char *source, NameList lines, const Decoding *decoding)
{
    report(source, lines, decoding, false);
}

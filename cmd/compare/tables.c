/* Builds and prints the tables. */
#include "cmd/compare/tables.h"

#include "cmd/plan/words.h"
#include "core/base/escape.h"
#include "core/base/json.h"
#include "core/config/print.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#define ABSENT "-"

typedef struct {
    const char *name;
    double value;
} Figure;

enum { FIGURES = 8, LONGEST_CELL = 40 };

static void list_figures(Figure out[FIGURES], const Summary *run)
{
    const Figure figures[FIGURES] = {{"loss", run->loss},
                                     {"mean_loss", run->mean_loss},
                                     {"val_loss", run->val_loss},
                                     {"val_accuracy", run->val_accuracy},
                                     {"fd", run->fd},
                                     {"kd", run->kd},
                                     {"seconds", run->seconds},
                                     {"samples_per_s", run->samples / run->seconds}};
    memcpy(out, figures, sizeof figures);
}

static const char *figure_text(Arena *arena, Figure figure)
{
    if (!isfinite(figure.value))
        return ABSENT;
    return text_equal(figure.name, "seconds")
               ? text_copy(arena, seconds_text(figure.value).text)
               : text_format(arena, fabs(figure.value) < 1000 ? "%#.4g" : "%.0f", figure.value);
}

Table table_of_results(Arena *arena, const Summaries *runs)
{
    Figure(*figures)[FIGURES] = arena_alloc(arena, (size_t)runs->count, sizeof *figures);
    NameList *rows = ARENA_NEW(arena, NameList, runs->count + 1);
    LIST_PUSH(arena, rows[0], "run");
    LIST_PUSH(arena, rows[0], "step");
    for (int64_t i = 0; i < runs->count; i++) {
        list_figures(figures[i], &runs->items[i]);
        LIST_PUSH(arena, rows[i + 1], runs->items[i].folder);
        LIST_PUSH(arena, rows[i + 1], text_format(arena, "%" PRId64, runs->items[i].step));
    }
    for (int column = 0; column < FIGURES; column++) {
        bool any = column == 0;
        for (int64_t i = 0; i < runs->count; i++)
            any |= isfinite(figures[i][column].value);
        if (!any)
            continue;
        LIST_PUSH(arena, rows[0], text_equal(figures[0][column].name, "seconds") ? "time" : figures[0][column].name);
        for (int64_t i = 0; i < runs->count; i++)
            LIST_PUSH(arena, rows[i + 1], figure_text(arena, figures[i][column]));
    }
    return (Table){.items = rows, .count = runs->count + 1};
}

/* NULL if it has no such key. */
static const char *value_of(const KeyValues *values, const char *key)
{
    for (int64_t i = 0; i < values->count; i++)
        if (text_equal(values->items[i].key, key))
            return values->items[i].value;
    return NULL;
}

/* For a key that run number `first` has. It has no cells if an earlier run has the key too, or if all agree. */
static NameList row_of_key(Arena *arena, const KeyValues *all, int64_t count, int64_t first, KeyValue own)
{
    NameList row = {0};
    bool differs = false;
    LIST_PUSH(arena, row, own.key);
    for (int64_t i = 0; i < count; i++) {
        const char *value = value_of(&all[i], own.key);
        if (value && i < first)
            return (NameList){0};
        /* That another kind of model lacks a key says nothing new. One under `parallel` is left to the planner. */
        differs |= value ? !text_equal(value, own.value) : !text_starts_with(own.key, "model.");
        LIST_PUSH(arena, row, value ? value : ABSENT);
    }
    return differs ? row : (NameList){0};
}

Table table_of_settings(Arena *arena, const Summaries *runs)
{
    KeyValues *all = ARENA_NEW(arena, KeyValues, runs->count);
    NameList headings = {0};
    LIST_PUSH(arena, headings, "setting");
    for (int64_t i = 0; i < runs->count; i++) {
        all[i] = config_values(arena, settings_sections, &runs->items[i].settings);
        LIST_PUSH(arena, headings, runs->items[i].folder);
    }
    Table table = {0};
    LIST_PUSH(arena, table, headings);
    for (int64_t i = 0; i < runs->count; i++) {
        for (const KeyValue *own = all[i].items; own < all[i].items + all[i].count; own++) {
            const NameList row = row_of_key(arena, all, runs->count, i, *own);
            if (row.count && !text_equal(own->key, "run.dir"))
                LIST_PUSH(arena, table, row);
        }
    }
    return table;
}

/* The keys among those that differ that change what the loss is a mean of. */
static NameList changes_of_objective(Arena *arena, const Table *settings)
{
    NameList keys = {0};
    for (int64_t i = 1; i < settings->count; i++)
        if (fnmatch("@(model.@(kind|t_dist|t_shift)|data.@(kind|path|size|vae)|align.encoder)",
                    settings->items[i].items[0], FNM_EXTMATCH) == 0)
            LIST_PUSH(arena, keys, settings->items[i].items[0]);
    return keys;
}

NameList remarks_on_results(Arena *arena, const Summaries *runs, const Table *settings)
{
    NameList remarks = {0};
    const NameList objective = changes_of_objective(arena, settings);
    if (objective.count)
        LIST_PUSH(arena, remarks,
                  text_format(arena, "The losses may not be comparable, since the runs differ in %s.",
                              text_join(arena, objective.items, objective.count, " and ")));
    const Summary *scored = NULL;
    for (const Summary *run = runs->items; run < runs->items + runs->count; run++) {
        if (!run->finished)
            LIST_PUSH(arena, remarks, text_format(arena, "%s has not finished.", run->folder));
        if (!run->score_method)
            continue;
        if (run->score_step != run->step)
            LIST_PUSH(arena, remarks,
                      text_format(arena, "%s was last scored at step %" PRId64 ".", run->folder, run->score_step));
        if (scored && !text_equal(scored->score_method, run->score_method))
            LIST_PUSH(arena, remarks,
                      text_format(arena, "%s was scored otherwise (%s) than %s (%s).", run->folder, run->score_method,
                                  scored->folder, scored->score_method));
        scored = scored ? scored : run;
    }
    return remarks;
}

/* In characters. */
static int width_of(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}

static bool has_long_value(const NameList *row)
{
    for (int64_t i = 1; i < row->count; i++)
        if (width_of(row->items[i]) > LONGEST_CELL)
            return true;
    return false;
}

void table_print(Arena *arena, const Table *table)
{
    const NameList *headings = table->items;
    int *widths = ARENA_NEW(arena, int, headings->count), widest = 0;
    for (const NameList *row = headings; row < headings + table->count; row++)
        for (int64_t i = 0; i < row->count && (row == headings || !has_long_value(row)); i++) {
            widths[i] = (int)int_max(widths[i], width_of(escape_line(arena, row->items[i])));
            widest = row == headings && i > 0 ? (int)int_max(widest, widths[i]) : widest;
        }
    for (const NameList *row = headings; row < headings + table->count; row++) {
        const bool is_stacked = row > headings && has_long_value(row);
        for (int64_t i = 0; i < row->count; i++) {
            const char *cell = escape_line(arena, row->items[i]);
            if (is_stacked && i > 0)
                printf("  %-*s  ", widest, escape_line(arena, headings->items[i]));
            const bool ends = is_stacked || i + 1 == row->count;
            printf("%s%*s", cell, ends ? 0 : widths[i] + 2 - width_of(cell), ends ? "\n" : "");
        }
    }
}

json_t *table_json(Arena *arena, const Table *table)
{
    json_t *rows = json_array();
    for (int64_t i = 0; i < table->count; i++)
        json_array_append_new(rows, json_names(arena, table->items[i].items, table->items[i].count));
    return rows;
}

json_t *comparison_json(Arena *arena, const Summaries *runs, const Table *settings)
{
    json_t *list = json_array();
    for (int64_t i = 0; i < runs->count; i++) {
        const Summary *run = &runs->items[i];
        json_t *own = json_object();
        for (int64_t row = 1; row < settings->count; row++)
            if (!text_equal(settings->items[row].items[i + 1], ABSENT))
                json_object_set_new(own, settings->items[row].items[0],
                                    json_name(arena, settings->items[row].items[i + 1]));
        json_t *object = json_pack("{s:o, s:I, s:b, s:o}", "run", json_name(arena, run->folder), "step", run->step,
                                   "finished", run->finished, "settings", own);
        Figure figures[FIGURES];
        list_figures(figures, run);
        for (int column = 0; column < FIGURES; column++)
            json_object_set_new(object, figures[column].name, json_finite(figures[column].value));
        json_array_append_new(list, object);
    }
    return json_pack("{s:o}", "runs", list);
}

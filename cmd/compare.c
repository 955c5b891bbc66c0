/* ftrain compare: sets runs side by side, in the terminal and on one page. */
#include "cmd/common/embedded.h"
#include "cmd/common/outputs.h"
#include "cmd/common/process.h"
#include "cmd/common/unread.h"
#include "cmd/compare/tables.h"
#include "cmd/train/preview.h"
#include "core/base/json.h"
#include "core/io/manifest.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

enum { MOST_PREVIEWS = 12, ALL_PREVIEW_BYTES = 16 << 20, LONGEST_TEMPLATE = 1 << 16 };

typedef struct {
    Arena *arena;
    Summaries runs;
    Table results, settings;
    NameList remarks;
} Comparison;

/* ---- What the operands name ---- */

static bool is_run(Arena *arena, const char *folder)
{
    return path_is_file(path_join(arena, folder, CONFIG_FILE)) && path_is_file(path_join(arena, folder, METRICS_FILE));
}

static bool add_run(Comparison *comparison, const char *folder, Error *error)
{
    for (int64_t i = 0; i < comparison->runs.count; i++)
        if (path_same(comparison->runs.items[i].folder, folder))
            return true;
    char *name = text_copy(comparison->arena, folder);
    for (size_t length = strlen(name); length > 1 && name[length - 1] == '/';)
        name[--length] = '\0';
    Summary summary;
    if (!summary_read(&summary, comparison->arena, name, error))
        return false;
    LIST_PUSH(comparison->arena, comparison->runs, summary);
    return true;
}

static bool add_runs_within(Comparison *comparison, const char *folder, Error *error)
{
    Arena *arena = comparison->arena;
    NameList names;
    if (!folder_list(&names, arena, folder, error))
        return false;
    bool any = false;
    for (int64_t i = 0; i < names.count; i++) {
        const char *inside = path_join(arena, folder, names.items[i]);
        if (!is_run(arena, inside))
            continue;
        any = true;
        if (!add_run(comparison, inside, error))
            return false;
    }
    return any ||
           error_input(error, "%s is %s; name folders that have a " METRICS_FILE, folder,
                       path_is_file(path_join(arena, folder, MANIFEST_FILE)) ? "a checkpoint, which has no curves"
                                                                             : "no run folder, and holds none");
}

/* A run folder; a config, which stands for its own; or a folder of runs. A pattern may bring in a sweep's other files.
 */
static bool add_operand(Comparison *comparison, const char *path, Error *error)
{
    Arena *arena = comparison->arena;
    if (path_is_folder(path))
        return (is_run(arena, path) ? add_run : add_runs_within)(comparison, path, error);
    if (!path_is_file(path))
        return error_input(error, "%s %s", path, path_absence(arena, path));
    if (!text_ends_with(path, ".yaml") && !text_ends_with(path, ".yml")) {
        warning("%s is neither a run folder nor a config, so it is left out", path);
        return true;
    }
    Settings settings;
    if (!settings_load(&settings, arena, path, &(Invocation){.arena = arena}, error))
        return false;
    return is_run(arena, settings.run.dir)
               ? add_run(comparison, settings.run.dir, error)
               : error_input(error, "%s has not been trained: there is no run in %s", path, settings.run.dir);
}

/* ---- The page ---- */

/* The newest, and others at even distances as far as the run's share of the page allows. */
static Steps choose_previews(Arena *arena, const char *run, int64_t bytes)
{
    const Steps all = preview_steps(arena, run);
    struct stat newest;
    if (all.count == 0 || stat(preview_path(arena, run, all.items[all.count - 1]), &newest) != 0)
        return (Steps){0};
    const int64_t count = int_max(1, int_min(int_min(all.count, MOST_PREVIEWS), bytes / int_max(1, newest.st_size)));
    Steps chosen = {0};
    for (int64_t i = 1; i <= count; i++)
        LIST_PUSH(arena, chosen, all.items[i * all.count / count - 1]);
    return chosen;
}

static void print_page(FILE *out, const void *subject)
{
    const Comparison *comparison = subject;
    Arena *arena = comparison->arena;
    const Summaries *runs = &comparison->runs;
    page_begin(out, compare_page);
    page_print_json(out, "results", json_text(arena, table_json(arena, &comparison->results), 0));
    page_print_json(out, "settings", json_text(arena, table_json(arena, &comparison->settings), 0));
    page_print_json(out, "remarks",
                    json_text(arena, json_names(arena, comparison->remarks.items, comparison->remarks.count), 0));
    fputs("\"runs\": [", out);
    for (const Summary *run = runs->items; run < runs->items + runs->count; run++) {
        fputs(run > runs->items ? ",\n{" : "\n{", out);
        page_print_text(out, "name", run->folder);
        page_print_curves(out, run->curves);
        page_print_previews(out, run->folder, choose_previews(arena, run->folder, ALL_PREVIEW_BYTES / runs->count));
        fprintf(out, "\"step\": %" PRId64 "}", run->step);
    }
    fputs("]", out);
    page_end(out, compare_page);
}

static bool is_comparison(const char *path, const void *context)
{
    return strstr(file_text((Arena *)context, path, LONGEST_TEMPLATE),
                  "<script id=\"comparison\" type=\"application/json\">");
}

static bool write_page(const Comparison *comparison, const Invocation *call, const char *path, Error *error)
{
    const OutputRule rule = output_rule(call->arena, NULL, invocation_flag(call, "--force"));
    const char *target = NULL;
    if (!text_ends_with(path, ".html") && !text_ends_with(path, ".htm"))
        return error_input(error, "--out %s must end in .html; for the figures alone, use --json", path);
    return output_check(&target, call->arena, &rule,
                        (OutputFile){"--out", path, "a comparison", is_comparison, call->arena}, error) &&
           folder_create(path_parent(call->arena, target), error) && file_print(target, print_page, comparison, error);
}

/* ---- The command ---- */

static void print_tables(const Comparison *comparison)
{
    if (comparison->settings.count > 1)
        table_print(comparison->arena, &comparison->settings);
    else if (comparison->runs.count > 1)
        puts("The runs have the same settings.");
    if (comparison->runs.count > 1)
        puts("");
    table_print(comparison->arena, &comparison->results);
    for (int64_t i = 0; i < comparison->remarks.count; i++)
        print_escaped(stdout, text_format(comparison->arena, "%s%s\n", i ? "" : "\n", comparison->remarks.items[i]));
    puts("");
}

static bool run_compare(Invocation *call, Error *error)
{
    if (!world_is_root(call->world))
        return true;
    Arena *arena = call->arena;
    Settings unused;
    if (!settings_read(&unused, (Config){.arena = arena, .sections = settings_sections}, call, error))
        return false;
    unread_warn(call, NULL);
    Comparison comparison = {.arena = arena};
    for (int64_t i = 0; i < call->operands.count; i++)
        if (!add_operand(&comparison, call->operands.items[i], error))
            return false;
    if (comparison.runs.count == 0)
        return error_input(error, "there is no run to compare; name run folders, as in 'ftrain compare runs/a runs/b'");
    comparison.results = table_of_results(arena, &comparison.runs);
    comparison.settings = table_of_settings(arena, &comparison.runs);
    comparison.remarks = remarks_on_results(arena, &comparison.runs, &comparison.settings);
    const char *out = invocation_flag(call, "--out"), *path = out ? path_expand(arena, out) : "compare.html";
    const bool as_json = invocation_flag(call, "--json");
    if ((out || !as_json) && !write_page(&comparison, call, path, error))
        return false;
    if (as_json) {
        puts(json_text(arena, comparison_json(arena, &comparison.runs, &comparison.settings), JSON_INDENT(2)));
    } else {
        print_tables(&comparison);
        process_print_path(path);
    }
    return true;
}

static const Flag compare_flags[] = {
    {"--out", "FILE", .help = "the page; by default compare.html"},
    {"--json", .help = "prints the figures as one object, and writes no page without --out"},
    {"--force", .help = "replaces a file that is not an earlier comparison"},
    {0},
};

const Command compare_command = {
    .name = "compare",
    .operand = "RUN...",
    .summary = "Show the settings in which runs differ, their results, and a page of their curves and previews.",
    .details = "Each RUN is a run folder, a run's config, or a folder of runs. They may still be training.\n"
               "Prints the two tables, and then the path of the page, which is one file that fetches nothing.",
    .flags = compare_flags,
    .run = run_compare,
    .reads = (const char *const[]){NULL},
};

/* Prints the JSON that a page's script reads. */
#include "cmd/common/page/page.h"

#include "cmd/train/preview.h"
#include "core/base/integer.h"
#include "core/base/json.h"

#include <inttypes.h>
#include <string.h>

#define GAP "{\"filled\": \"by page.c\"}"

static const char *const keys[] = {
    "loss",          "val_loss",   "val_accuracy",   "lr",           "grad_norm",
    "samples_per_s", "step_ms",    "flops_per_s",    "data_wait_ms", "collective_wait_ms",
    "rss_bytes",     "align_loss", "val_align_loss", "fd",           "kd",
    "precision",     "recall",     "coverage"};

_Static_assert(COUNT_OF(keys) == PAGE_CURVES, "there is a curve for each key");

void curves_add(Curves *curves, const MetricsLine *line)
{
    for (int i = 0; i < COUNT_OF(keys); i++)
        curve_add(&curves->each[i], line->step, metrics_number(json_object_get(line->values, keys[i])));
}

void page_begin(FILE *out, const char *page)
{
    fprintf(out, "%.*s{", (int)(strstr(page, GAP) - page), page);
}

void page_end(FILE *out, const char *page)
{
    fprintf(out, "}%s", strstr(page, GAP) + strlen(GAP));
}

/* Without a "<", no text can end the script element that holds it. */
void page_print_json(FILE *out, const char *key, const char *json)
{
    fprintf(out, "\"%s\": ", key);
    for (; *json; json++)
        fputs(*json == '<' ? "\\u003c" : (char[]){*json, '\0'}, out);
    fputs(",\n", out);
}

void page_print_text(FILE *out, const char *key, const char *text)
{
    Arena arena = {0};
    page_print_json(out, key, json_text(&arena, json_name(&arena, text), 0));
    arena_free(&arena);
}

void page_print_curves(FILE *out, const Curves *curves)
{
    fputs("\"curves\": {", out);
    for (int i = 0; i < COUNT_OF(keys); i++) {
        const Curve *curve = &curves->each[i];
        fprintf(out, "%s\n\"%s\": {\"latest\": %.9g, \"points\": [", i ? "," : "", keys[i], curve->latest);
        for (const CurvePoint *point = curve->points; point < curve->points + curve->count; point++)
            fprintf(out, "%s[%" PRId64 ",%" PRId64 ",%.6g,%.6g,%.6g]", point > curve->points ? "," : "", point->first,
                    point->last, point->sum / (double)point->count, point->low, point->high);
        fputs("]}", out);
    }
    fputs("},\n", out);
}

static void print_base64(FILE *out, Mapping file)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (int64_t at = 0; at < file.size; at += 3) {
        const int64_t count = int_min(3, file.size - at);
        uint32_t bits = 0;
        for (int i = 0; i < count; i++)
            bits |= (uint32_t)file.bytes[at + i] << (16 - 8 * i);
        for (int i = 0; i < 4; i++)
            fputc_unlocked(i <= count ? digits[bits >> (18 - 6 * i) & 63] : '=', out);
    }
}

void page_print_previews(FILE *out, const char *run, Steps steps)
{
    Arena arena = {0};
    int64_t printed = 0;
    fputs("\"previews\": [", out);
    for (int64_t i = 0; i < steps.count; i++) {
        const int64_t step = steps.items[i];
        Mapping file;
        Error gone;
        if (step == printed || !file_map(&file, preview_path(&arena, run, step), &gone))
            continue;
        fprintf(out, "%s\n{\"step\": %" PRId64 ", \"png\": \"", printed ? "," : "", step);
        print_base64(out, file);
        fputs("\"}", out);
        file_unmap(&file);
        printed = step;
    }
    fputs("],\n", out);
    arena_free(&arena);
}

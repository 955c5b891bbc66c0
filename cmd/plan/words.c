/* Formats a plan's figures. */
#include "cmd/plan/words.h"

#include <inttypes.h>
#include <stdio.h>

const char *recompute_text(Arena *arena, int64_t blocks)
{
    return blocks == RECOMPUTE_NONE ? "none"
                                    : text_format(arena, "%" PRId64 " block%s", blocks, blocks == 1 ? "" : "s");
}

const char *memory_text(Arena *arena, const PlanMemory *memory)
{
    return text_format(arena, "weights %s, gradients %s, optimizer %s, activations %s, buffers %s; on the host %s",
                       text_bytes(memory->weights).text, text_bytes(memory->gradients).text,
                       text_bytes(memory->optimizer).text, text_bytes(memory->activations).text,
                       text_bytes(memory->buffers).text, text_bytes(memory->host).text);
}

const char *work_text(Arena *arena, const Tally *tally)
{
    return text_format(arena, "%s in %" PRId64 " kernels%s", flops_text(tally->flops).text, tally->launches,
                       tally->traffic_bytes ? text_format(arena, ", and %s sent, by the first rank",
                                                          text_bytes(tally->traffic_bytes).text)
                                            : "");
}

Label flops_text(double flops)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P", "E"};
    int power = 0;
    for (; flops >= 999.5 && power < COUNT_OF(prefixes) - 1; power++)
        flops /= 1000;
    Label label;
    snprintf(label.text, sizeof label.text, "%.3g %sFLOP", flops, prefixes[power]);
    return label;
}

Label seconds_text(double seconds)
{
    enum { MINUTE = 60, HOUR = 60 * MINUTE, DAY = 24 * HOUR };
    Label label;
    if (seconds < 0.9995)
        snprintf(label.text, sizeof label.text, "%.3g ms", 1000 * seconds);
    else if (seconds >= 2 * DAY)
        snprintf(label.text, sizeof label.text, "%.1f days", seconds / DAY);
    else if (seconds >= 2 * HOUR)
        snprintf(label.text, sizeof label.text, "%.1f h", seconds / HOUR);
    else if (seconds >= 10 * MINUTE)
        snprintf(label.text, sizeof label.text, "%.1f min", seconds / MINUTE);
    else
        snprintf(label.text, sizeof label.text, "%.*f s", seconds < 9.995 ? 2 : seconds < 99.95, seconds);
    return label;
}

/* Gathers the ranks' locations, and folds them into a table that stays short. */
#include "parallel/engine/ranks.h"

#include "core/base/integer.h"

#include <string.h>
#include <unistd.h>

enum { MOST_LINES = 16 };

/* Some ranks, on one host or on several that are used alike. GPUs are numbered as cores are, so the same set serves. */
typedef struct {
    int first, last, count;
    int hosts;
    const char *host, *last_host;
    cpu_set_t gpus, cores;
} Line;

typedef LIST(Line) Lines;

RankLocation ranks_own_location(int gpu)
{
    RankLocation location = {.gpu = gpu};
    gethostname(location.host, sizeof location.host - 1);
    if (sched_getaffinity(0, sizeof location.cores, &location.cores) != 0)
        memset(&location.cores, 0xff, sizeof location.cores);
    return location;
}

/* "0-3,8" */
static const char *set_text(Arena *arena, const cpu_set_t *set)
{
    const char *text = "";
    for (int first = 0; first < CPU_SETSIZE; first++) {
        if (!CPU_ISSET(first, set))
            continue;
        int last = first;
        while (last + 1 < CPU_SETSIZE && CPU_ISSET(last + 1, set))
            last++;
        text = text_format(arena, "%s%s%d", text, *text ? "," : "", first);
        text = last > first ? text_format(arena, "%s-%d", text, last) : text;
        first = last;
    }
    return text;
}

static bool same_host(const Line *a, const Line *b)
{
    return text_equal(a->host, b->host);
}

static bool used_alike(const Line *a, const Line *b)
{
    return a->count / a->hosts == b->count / b->hosts && CPU_EQUAL(&a->gpus, &b->gpus) &&
           CPU_EQUAL(&a->cores, &b->cores);
}

/* If there are too many lines, joins each to the first that it belongs with. */
static void fold(Lines *lines, bool (*belong)(const Line *a, const Line *b))
{
    if (lines->count <= MOST_LINES)
        return;
    Line *end = lines->items;
    for (const Line *line = lines->items; line < lines->items + lines->count; line++) {
        Line *into = lines->items;
        while (into < end && !belong(into, line))
            into++;
        if (into == end) {
            *end++ = *line;
            continue;
        }
        into->last = (int)int_max(into->last, line->last);
        into->count += line->count;
        into->hosts += !same_host(into, line);
        into->last_host = line->host;
        CPU_OR(&into->gpus, &into->gpus, &line->gpus);
        CPU_OR(&into->cores, &into->cores, &line->cores);
    }
    lines->count = end - lines->items;
}

static const char *ranks_text(Arena *arena, const Line *line)
{
    if (line->count == 1)
        return text_format(arena, "%d", line->first);
    if (line->count == line->last - line->first + 1)
        return text_format(arena, "%d-%d", line->first, line->last);
    return text_format(arena, "%d of %d-%d", line->count, line->first, line->last);
}

static const char *hosts_text(Arena *arena, const Line *line)
{
    return line->hosts == 1 ? line->host
                            : text_format(arena, "%d from %s to %s", line->hosts, line->host, line->last_host);
}

static const char *device_text(Arena *arena, const Line *line)
{
    return CPU_COUNT(&line->gpus) ? text_format(arena, "cuda %s", set_text(arena, &line->gpus)) : "cpu";
}

const char *ranks_table(Arena *arena, const RankLocation *locations, int count)
{
    Lines lines = {0};
    for (int rank = 0; rank < count; rank++) {
        Line line = {rank, rank, .count = 1, .hosts = 1, .host = locations[rank].host, .cores = locations[rank].cores};
        if (locations[rank].gpu != NO_GPU)
            CPU_SET(locations[rank].gpu, &line.gpus);
        LIST_PUSH(arena, lines, line);
    }
    fold(&lines, same_host);
    fold(&lines, used_alike);

    int ranks = 6, hosts = 4, devices = 6; /* the widths of the columns */
    for (const Line *line = lines.items; line < lines.items + lines.count; line++) {
        ranks = (int)int_max(ranks, (int64_t)strlen(ranks_text(arena, line)));
        hosts = (int)int_max(hosts, (int64_t)strlen(hosts_text(arena, line)));
        devices = (int)int_max(devices, (int64_t)strlen(device_text(arena, line)));
    }
    const char *text = text_format(arena, "%-*s  %-*s  %-*s  cores\n", ranks, "rank", hosts, "host", devices, "device");
    for (const Line *line = lines.items; line < lines.items + lines.count; line++)
        text = text_format(arena, "%s%-*s  %-*s  %-*s  %s\n", text, ranks, ranks_text(arena, line), hosts,
                           hosts_text(arena, line), devices, device_text(arena, line), set_text(arena, &line->cores));
    return text;
}

void ranks_print(World *world, int gpu)
{
    const int count = world_rank_info(world).size;
    if (count == 1)
        return;
    Arena arena = {0};
    const RankLocation own = ranks_own_location(gpu);
    RankLocation *locations = ARENA_NEW(&arena, RankLocation, count);
    world_all_gather(world, &own, sizeof own, locations);
    if (world_is_root(world))
        note("%s", ranks_table(&arena, locations, count));
    arena_free(&arena);
}

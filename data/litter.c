/* Knows litter by its names. */
#include "data/litter.h"

#include "core/base/integer.h"
#include "core/base/names.h"
#include "core/base/text.h"
#include "core/io/checkpoint.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *const first_litter[] = {"__MACOSX", "@eaDir",     "Thumbs.db", "desktop.ini",
                                           "Icon\r",   "lost+found", NULL};
// clang-format off
static const char *const later_litter[] = {
    "$RECYCLE.BIN", "RECYCLER", "System Volume Information", "ehthumbs.db", "ehthumbs_vista.db", /* Windows */
    "Network Trash Folder", "Temporary Items", "TheVolumeSettingsFolder", "TheFindByContentFolder", /* Apple's shares */
    "#recycle", "#snapshot", "@tmp", "@sharebin", "@SynoResource", /* Synology */
    "@Recycle", "@Recently-Snapshot", "@__thumb", "@Transcode", /* QNAP */
    "~snapshot", "DfsrPrivate", "__pycache__", NULL};
static const char *const later_patterns[] = {
    "FOUND.[0-9][0-9][0-9]", "*:Zone.Identifier", "~$*", "AlbumArtSmall.jpg", "AlbumArt_{*}_*.jpg", "SYNO*_THUMB_*",
    "PaxHeader", "PaxHeaders.*", NULL};
// clang-format on

static bool is_litter(const char *name, bool first_rules)
{
    for (const char *const *pattern = later_patterns; !first_rules && *pattern; pattern++)
        if (fnmatch(*pattern, name, 0) == 0)
            return true;
    return *name == '.' || name_is_among(name, first_litter) || (!first_rules && name_is_among(name, later_litter));
}

bool name_is_hidden(const char *name, bool first_rules)
{
    while (*name) {
        char part[NAME_MAX + 1];
        const size_t length = strcspn(name, "/");
        *(char *)mempcpy(part, name, (size_t)int_min((int64_t)length, NAME_MAX)) = '\0';
        if (is_litter(part, first_rules))
            return true;
        name += length + (name[length] == '/');
    }
    return false;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

NameList litter_find_runs(Arena *arena, const NameList *files)
{
    NameList runs = {0};
    for (int64_t i = 0; i < files->count; i++) {
        const char *config = files->items[i];
        if (!text_ends_with(config, "/" CONFIG_FILE))
            continue;
        const char *folder = text_format(arena, "%.*s", (int)(path_name(config) - config), config);
        const char *metrics = text_format(arena, "%smetrics.jsonl", folder);
        if (bsearch(&metrics, files->items, (size_t)files->count, sizeof metrics, compare_names))
            LIST_PUSH(arena, runs, folder);
    }
    return runs;
}

/* What the names in a folder of pictures suggest it really is: splits, shards, an outer folder, pictures with masks.
 * None of that is certain, so it is only pointed out. */
#pragma once

#include "core/base/file.h"

typedef struct {
    const char *root; /* the path of the folder */
    const char *key;  /* that names it */
    NameList paths;   /* of the pictures within it, those of one folder together */
    NameList others;  /* of the files that are no pictures, and that may hold labels which are not read */
    bool has_classes; /* the folders at the top are taken for classes */
} Layout;

/* Refuses folders at the top that have nothing but the names of splits. */
bool layout_check_splits(const Layout *layout, Error *error);
/* Refuses archives of one folder that are named for different splits. */
bool layout_check_archives(const Layout *layout, const NameList *archives, Error *error);
/* Whether names are the same but for a serial number. */
bool names_are_serial(const char *const *names, int64_t count);
/* Whether one of those is as 00000, part_1 or a camera's 100CANON is. Classes such as digits have short numbers. */
bool name_suits_a_shard(const char *name);
void layout_warn(const Layout *layout);
/* The part of that which is in layout_masks.c. Returns whether it warned. */
bool layout_warn_of_masks(const Layout *layout);

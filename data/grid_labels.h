/* Writing in the margins of a grid. The grid keeps its pixels and its place at the top left. */
#pragma once

#include "data/picture.h"

typedef struct {
    Picture cell;     /* only its size counts */
    Grid grid;        /* with both of its numbers given */
    NameList groups;  /* one for each, written to its right */
    NameList members; /* one for each place in a group, or none; written below its column, a band for each row */
} GridLabels;

/* The font has only ASCII, so accents are dropped, and other characters become "?". What does not fit is cut short. */
Picture picture_label_grid(Arena *arena, Picture grid, GridLabels labels);

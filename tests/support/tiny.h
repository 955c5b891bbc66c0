/* A run that takes milliseconds, and ways to look at what it leaves. Names are relative to the scratch folder. */
#pragma once

#include "data/picture.h"
#include "tests/support/command.h"

enum { TINY_ROWS = 10, TINY_SIDE = 4, TINY_PIXELS = 3 * TINY_SIDE * TINY_SIDE, TINY_CLASSES = 3, TINY_ATTRIBUTES = 4 };

/* Writes `rows` U8 pictures of `side` pixels. `condition` is "labels", "cond" or NULL. Row r has the label
 * r % TINY_CLASSES, or as its attributes the bits of r. */
void tiny_data(Scratch *scratch, const char *name, const char *condition, int rows, int side);
/* Writes data.safetensors and tiny.yaml, which trains 6 steps of 4 samples in the folder "run". */
void tiny_setup(Scratch *scratch, const char *condition);

typedef struct {
    Shape shape;
    const float *values;
} Floats;

Floats read_floats(Scratch *scratch, const char *file, const char *tensor);
/* The largest difference between two arrays. */
double farthest(const float *a, const float *b, int64_t count);

Picture picture_at(Scratch *scratch, const char *name);
/* The text of a PNG's uncompressed iTXt chunk. */
const char *png_text(Scratch *scratch, const char *name, const char *key);

/* How the header of a folder of samples' labels.csv ends, and its rows for tiny.yaml. */
#define SETTINGS_HEADER ",seed,solver,steps,cfg,guidance,temperature,top_k,prompt\n"
#define TINY_SETTINGS ",0,euler,3,1,,,,\n"

bool scratch_has(Scratch *scratch, const char *name);
char *text_of(Scratch *scratch, const char *name);
/* Replaces the first `old` in a text file, which must have one. A checkpoint that is edited loses its checksums. */
void edit_text(Scratch *scratch, const char *name, const char *old, const char *new);
/* From the repository: a file, and the files of a folder. */
void copy_in(Scratch *scratch, const char *from, const char *to);
void copy_folder_in(Scratch *scratch, const char *folder, const char *to);
void cut_in_half(Scratch *scratch, const char *name);
void remove_path(Scratch *scratch, const char *name);
/* The names in a folder, with ", " between them. */
const char *listing(Scratch *scratch, const char *folder);
bool same_bytes(Scratch *scratch, const char *a, const char *b);
/* The two folders hold files of the same names and bytes. */
void assert_same_files(Scratch *scratch, const char *a, const char *b);
/* The run in "run" has the last checkpoint and the losses of the one in "whole", to the bit. */
void assert_as_if_unbroken(Scratch *scratch);
/* Maps and decodes a file, given by its full path. */
bool picture_read(Picture *out, Arena *arena, const char *path, Error *error);

/* Programs as text, for a model's author. */
#pragma once

#include "core/graph/program.h"

/* What a value is called in a listing, in the state's arena. NULL for one that a node computes. */
const char *value_name(const State *state, const ValueInfo *value);

/* A line for each instruction, under a heading for each visit to a block. The program's executable must be `named`. */
void program_print(FILE *out, const Program *program, const State *state);

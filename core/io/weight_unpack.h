/* Undoes what single-file checkpoints do to a model's tensors. Both rewrite the list of those `stored`, and read no
 * weights. */
#pragma once

#include "core/io/weight_files.h"

/* An fp8 weight may have a scale beside it, in either of ComfyUI's two forms. This gives it to the weight's entry, and
 * drops the tensors that only describe the quantisation. A weight in any other format gets a `problem`. */
void weights_take_scales(WeightFiles *files);
/* Lists each of the component's layers by itself, under the name that it has in the model. */
void weights_unfuse(WeightFiles *files, const Component *component);

/* The rows that a piece has of a tensor with so many. Empty if they do not divide so. */
Range piece_rows(LayerPiece piece, int64_t rows);
/* An entry for those rows. */
WeightEntry weight_entry_piece(Arena *arena, WeightEntry entry, LayerPiece piece);

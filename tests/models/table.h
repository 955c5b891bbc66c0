/* The table of models for a program that runs this folder's, and those of tests/released/, in place of ftrain's own.
 * One file of the program includes it. */
#pragma once

#include "models/models.h"

extern const ModelKind distilled_dit_kind, mistaken_kind, released_mini_dit_kind, released_image_gpt_kind;

/* NOLINTNEXTLINE(misc-definitions-in-headers) */
const ModelKind *const model_kinds[] = {&distilled_dit_kind, &mistaken_kind, &released_mini_dit_kind,
                                        &released_image_gpt_kind, NULL};

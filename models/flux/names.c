/* The transformer's layers as Black Forest Labs names and stacks them, and as XLabs' LoRAs do. */
#include "models/flux/flux.h"

#include <string.h>

/* The layers' outputs are equally many, but for the last, which may have `last` times as many. */
typedef struct {
    const char *theirs, *ours[4];
    int64_t last;
    bool swaps_halves;
} Stack;

#define IMAGE_QKV "attn.to_q", "attn.to_k", "attn.to_v"
#define TEXT_QKV "attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"
#define EMBEDDER(name, layer) "time_text_embed." name "_embedder.linear_" #layer

static const Stack in_doubles[] = {
    {"img_attn.qkv", .ours = {IMAGE_QKV}},
    {"txt_attn.qkv", .ours = {TEXT_QKV}},
    {"img_attn.proj", .ours = {"attn.to_out.0"}},
    {"txt_attn.proj", .ours = {"attn.to_add_out"}},
    {"img_mlp.0", .ours = {"ff.net.0.proj"}},
    {"img_mlp.2", .ours = {"ff.net.2"}},
    {"txt_mlp.0", .ours = {"ff_context.net.0.proj"}},
    {"txt_mlp.2", .ours = {"ff_context.net.2"}},
    {"img_mod.lin", .ours = {"norm1.linear"}},
    {"txt_mod.lin", .ours = {"norm1_context.linear"}},
    {"img_attn.norm.query_norm", .ours = {"attn.norm_q"}},
    {"img_attn.norm.key_norm", .ours = {"attn.norm_k"}},
    {"txt_attn.norm.query_norm", .ours = {"attn.norm_added_q"}},
    {"txt_attn.norm.key_norm", .ours = {"attn.norm_added_k"}},
    {"processor.qkv_lora1", .ours = {IMAGE_QKV}},
    {"processor.qkv_lora2", .ours = {TEXT_QKV}},
    {"processor.proj_lora1", .ours = {"attn.to_out.0"}},
    {"processor.proj_lora2", .ours = {"attn.to_add_out"}},
    {0},
};

static const Stack in_singles[] = {
    {"linear1", {IMAGE_QKV, "proj_mlp"}, .last = 4}, {"linear2", .ours = {"proj_out"}},
    {"modulation.lin", .ours = {"norm.linear"}},     {"norm.query_norm", .ours = {"attn.norm_q"}},
    {"norm.key_norm", .ours = {"attn.norm_k"}},      {"processor.qkv_lora", .ours = {IMAGE_QKV}},
    {"processor.proj_lora", .ours = {"proj_out"}},   {0},
};

static const Stack at_top[] = {
    {"img_in", .ours = {"x_embedder"}},
    {"txt_in", .ours = {"context_embedder"}},
    {"time_in.in_layer", .ours = {EMBEDDER("timestep", 1)}},
    {"time_in.out_layer", .ours = {EMBEDDER("timestep", 2)}},
    {"vector_in.in_layer", .ours = {EMBEDDER("text", 1)}},
    {"vector_in.out_layer", .ours = {EMBEDDER("text", 2)}},
    {"guidance_in.in_layer", .ours = {EMBEDDER("guidance", 1)}},
    {"guidance_in.out_layer", .ours = {EMBEDDER("guidance", 2)}},
    {"final_layer.linear", .ours = {"proj_out"}},
    {"final_layer.adaLN_modulation.1", {"norm_out.linear"}, .swaps_halves = true},
    {0},
};

/* What follows `start` in a name that may have underscores for its dots; NULL if it does not start so. */
static const char *after(const char *name, const char *start)
{
    for (; *start; name++, start++)
        if (*name != *start && !(*name == '_' && *start == '.'))
            return NULL;
    return name;
}

static LayerPieces pieces_of(Arena *arena, const Stack *table, const char *name, const char *block)
{
    while (table->theirs && !(strlen(name) == strlen(table->theirs) && after(name, table->theirs)))
        table++;
    int64_t count = 0;
    while (count < COUNT_OF(table->ours) && table->ours[count])
        count++;
    const int64_t parts = count - 1 + int_max(1, table->last);
    LayerPieces pieces = {0};
    for (int64_t i = 0; i < count; i++)
        LIST_PUSH(arena, pieces,
                  (LayerPiece){text_format(arena, "%s%s", block, table->ours[i]), i, i + 1 < count ? i + 1 : parts,
                               parts, table->swaps_halves});
    return pieces;
}

LayerPieces flux_unfuse(Arena *arena, const char *name)
{
    const char *of_double = after(name, "double_blocks."),
               *number = of_double ? of_double : after(name, "single_blocks.");
    if (!number)
        return pieces_of(arena, at_top, name, "");
    const int digits = (int)strspn(number, "0123456789");
    const char *rest = after(number + digits, ".");
    const char *block = text_format(arena, "%stransformer_blocks.%.*s.", of_double ? "" : "single_", digits, number);
    return pieces_of(arena, of_double ? in_doubles : in_singles, rest ? rest : "", block);
}

/* Turns the Unigram model of a tokenizer.json back into the SentencePiece model that it was made from. */
#include "core/base/protobuf.h"
#include "core/base/text.h"
#include "data/tokenizer/vocabulary.h"

#include <resolv.h>
#include <string.h>

/* The fields of sentencepiece_model.proto, and its types of piece. */
enum { MODEL_PIECE = 1, MODEL_NORMALISER = 3, PIECE_TEXT = 1, PIECE_SCORE = 2, PIECE_TYPE = 3, NORMALISER_MAP = 2 };
enum { TYPE_NORMAL = 1, TYPE_UNKNOWN = 2, TYPE_CONTROL = 3 };

/* The normaliser is that map alone, or a sequence that has it. */
static const char *find_character_map(const json_t *normaliser)
{
    const char *map = json_string_value(json_object_get(normaliser, "precompiled_charsmap"));
    const json_t *parts = json_object_get(normaliser, "normalizers");
    for (size_t i = 0; !map && i < json_array_size(parts); i++)
        map = find_character_map(json_array_get(parts, i));
    return map;
}

static bool put_pieces(Arena *arena, Protobuf *out, const json_t *model, const json_t *special)
{
    const json_t *pieces = json_object_get(model, "vocab");
    for (size_t id = 0; id < json_array_size(pieces); id++) {
        const char *text = NULL;
        double score = 0;
        if (json_unpack(json_array_get(pieces, id), "[s, F]", &text, &score) != 0)
            return false;
        const bool is_unknown = (json_int_t)id == json_integer_value(json_object_get(model, "unk_id"));
        Protobuf piece = {0};
        protobuf_bytes(arena, &piece, PIECE_TEXT, text, (int64_t)strlen(text));
        protobuf_float(arena, &piece, PIECE_SCORE, (float)score);
        protobuf_integer(arena, &piece, PIECE_TYPE,
                         is_unknown                       ? TYPE_UNKNOWN
                         : json_object_get(special, text) ? TYPE_CONTROL
                                                          : TYPE_NORMAL);
        protobuf_bytes(arena, out, MODEL_PIECE, piece.items, piece.count);
    }
    return out->count > 0;
}

bool unigram_convert(Mapping *out, Arena *arena, const VocabularySource *source, Error *error)
{
    const char *encoded = find_character_map(json_object_get(source->whole, "normalizer"));
    const size_t room = encoded ? strlen(encoded) : 0;
    uint8_t *map = ARENA_NEW(arena, uint8_t, room + 1);
    const int size = encoded ? b64_pton(encoded, map, room) : -1;
    Protobuf model = {0}, normaliser = {0};
    if (size < 0 || !put_pieces(arena, &model, json_object_get(source->whole, "model"), source->special))
        return error_input(error,
                           "%s: it is not T5's, with a Unigram model and a character map; use the file that came "
                           "with the model",
                           source->path);
    protobuf_bytes(arena, &normaliser, NORMALISER_MAP, map, size);
    protobuf_bytes(arena, &model, MODEL_NORMALISER, normaliser.items, normaliser.count);
    *out = (Mapping){model.items, model.count};
    return true;
}

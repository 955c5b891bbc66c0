/* What the tokenizers share: special tokens, truncation and padding. */
#include "data/tokenizer.h"

#include "core/base/integer.h"
#include "core/base/text.h"
#include "data/tokenizer/vocabulary.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { NO_ID = -1, MOST_SENTINELS = 10000 };
enum { ROLE_START, ROLE_END, ROLE_PAD, ROLE_UNKNOWN, ROLE_COUNT };
static const char *const role_keys[ROLE_COUNT] = {"bos_token", "eos_token", "pad_token", "unk_token"};

typedef struct {
    const char *text;
    int64_t id;
    bool normalised; /* looked for in the normalised text, and not in the prompt as it was written */
} Special;

struct Tokenizer {
    Arena arena;
    const Vocabulary *vocabulary;
    void *state;
    LIST(Special) specials;
    int64_t size;
    int64_t first_role;        /* T5 has no start token */
    int64_t roles[ROLE_COUNT]; /* places in `specials` */
};

/* Opening */

/* The place of a special token, which is added if it is new. */
static int64_t intern_special(Tokenizer *tokenizer, const char *text, int64_t id, bool normalised)
{
    for (int64_t i = 0; i < tokenizer->specials.count; i++)
        if (text_equal(tokenizer->specials.items[i].text, text))
            return i;
    LIST_PUSH(&tokenizer->arena, tokenizer->specials, (Special){text_copy(&tokenizer->arena, text), id, normalised});
    return tokenizer->specials.count - 1;
}

/* A token is given as a string, or as an object with options. Returns NULL for anything else. */
static const char *token_text(const json_t *token)
{
    const char *text = json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    return text && *text ? text : NULL;
}

static bool token_is_normalised(const json_t *token)
{
    return json_is_true(json_object_get(token, "normalized"));
}

static bool read_specials(Tokenizer *tokenizer, const json_t *config, Error *error)
{
    const char *key = NULL;
    json_t *token = NULL;
    json_object_foreach (json_object_get(config, "added_tokens_decoder"), key, token) {
        char *end = NULL;
        const int64_t id = strtoll(key, &end, 10);
        if (end == key || *end || id < 0 || !token_text(token))
            return error_input(error, "'%s' in added_tokens_decoder is not an id with a token", key);
        intern_special(tokenizer, token_text(token), id, token_is_normalised(token));
    }
    for (int64_t role = tokenizer->first_role; role < ROLE_COUNT; role++) {
        token = json_object_get(config, role_keys[role]);
        if (!token_text(token))
            return error_input(error, "it names no %s; copy or download it again", role_keys[role]);
        tokenizer->roles[role] = intern_special(tokenizer, token_text(token), NO_ID, token_is_normalised(token));
    }
    return true;
}

static bool read_added_tokens(Tokenizer *tokenizer, const json_t *whole, Error *error)
{
    const json_t *added = json_object_get(whole, "added_tokens");
    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i), *id = json_object_get(token, "id");
        if (!json_is_integer(id) || json_integer_value(id) < 0 || !token_text(token))
            return error_input(error, "entry %zu of added_tokens is not an id with a token", i);
        intern_special(tokenizer, token_text(token), json_integer_value(id), token_is_normalised(token));
    }
    return true;
}

static bool open_vocabulary(Tokenizer *tokenizer, VocabularySource source, Error *error)
{
    json_t *special = json_object();
    for (int64_t i = 0; i < tokenizer->specials.count; i++)
        json_object_set_new(special, tokenizer->specials.items[i].text, json_true());
    source.special = special;
    const bool opened = tokenizer->vocabulary->open(&tokenizer->state, &source, error);
    json_decref(special);
    return opened;
}

/* Where a config does not list T5's sentinels, they follow the vocabulary, the last one first. */
static bool add_sentinels(Tokenizer *tokenizer, const json_t *config, Error *error)
{
    const double asked = json_number_value(json_object_get(config, "extra_ids"));
    if (asked < 0 || asked > MOST_SENTINELS)
        return error_input(error, "extra_ids is %.0f, and must be from 0 to %d", asked, MOST_SENTINELS);
    const int64_t count = (int64_t)asked, last = tokenizer->vocabulary->size(tokenizer->state) + count - 1;
    for (int64_t i = 0; i < count; i++)
        intern_special(tokenizer, text_format(&tokenizer->arena, "<extra_id_%" PRId64 ">", i), last - i, false);
    return true;
}

/* A special token either has the id that the vocabulary gives it, or is one of those that directly follow it. */
static bool number_specials(Tokenizer *tokenizer, Error *error)
{
    const int64_t plain = tokenizer->vocabulary->size(tokenizer->state);
    tokenizer->size = plain;
    for (int64_t i = 0; i < tokenizer->specials.count; i++)
        tokenizer->size += tokenizer->specials.items[i].id >= plain;
    for (int64_t i = 0; i < tokenizer->specials.count; i++) {
        Special *special = &tokenizer->specials.items[i];
        const int64_t found = tokenizer->vocabulary->find(tokenizer->state, special->text);
        if (special->id == NO_ID)
            special->id = found;
        if (found == NO_ID ? special->id < plain || special->id >= tokenizer->size : special->id != found)
            return error_input(error,
                               "its token %s does not fit the vocabulary of %" PRId64
                               " beside it, which is truncated or another model's; copy or download the folder again",
                               special->text, plain);
    }
    return true;
}

static bool load(Tokenizer *tokenizer, const json_t *config, const char *path, VocabularySource source, Error *error)
{
    if (!read_added_tokens(tokenizer, source.whole, error))
        return error_context(error, "%s", source.path);
    if (!read_specials(tokenizer, config, error))
        return error_context(error, "%s", path);
    if (!open_vocabulary(tokenizer, source, error))
        return false;
    return (add_sentinels(tokenizer, config, error) && number_specials(tokenizer, error)) ||
           error_context(error, "%s", path);
}

bool tokenizer_open(Tokenizer **out, TokenizerKind kind, const char *folder, Error *error)
{
    Arena arena = {0};
    Tokenizer *tokenizer = ARENA_NEW(&arena, Tokenizer, 1);
    tokenizer->arena = arena;
    tokenizer->vocabulary = kind == TOKENIZER_CLIP ? &clip_vocabulary : &t5_vocabulary;
    tokenizer->first_role = kind == TOKENIZER_CLIP ? ROLE_START : ROLE_END;

    const char *path = path_join(&tokenizer->arena, folder, "tokenizer_config.json");
    const char *own = path_join(&tokenizer->arena, folder, tokenizer->vocabulary->file);
    const char *combined = path_join(&tokenizer->arena, folder, "tokenizer.json");
    const bool is_combined = !path_is_file(own) && path_is_file(combined);
    json_t *config = NULL, *whole = NULL;
    /* For a length without limit, transformers writes an integer of 31 digits. */
    const bool opened =
        download_json(&config, path, JSON_DECODE_INT_AS_REAL, error) &&
        (!is_combined || download_json(&whole, combined, 0, error)) &&
        load(tokenizer, config, path, (VocabularySource){is_combined ? combined : own, whole, NULL}, error);
    json_decref(config);
    json_decref(whole);
    *out = opened ? tokenizer : NULL;
    if (opened)
        return true;
    tokenizer_close(tokenizer);
    return error_context(error, "cannot load the %s tokenizer", kind == TOKENIZER_CLIP ? "CLIP" : "T5");
}

void tokenizer_close(Tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    tokenizer->vocabulary->close(tokenizer->state);
    Arena arena = tokenizer->arena;
    arena_free(&arena);
}

int64_t tokenizer_size(const Tokenizer *tokenizer)
{
    return tokenizer->size;
}

/* Encoding */

static bool check_utf8(const char *text, Error *error)
{
    for (const char *at = text; *at;) {
        int32_t point = 0;
        const int64_t bytes = utf8proc_iterate((const uint8_t *)at, (utf8proc_ssize_t)strnlen(at, 4), &point);
        if (bytes < 0)
            return error_input(error,
                               "the prompt is not UTF-8 at byte %td (0x%02X); convert it, as with iconv -t UTF-8",
                               at - text + 1, (unsigned char)*at);
        at += bytes;
    }
    return true;
}

/* Plain text, and the special token that ends it, if one does. */
typedef struct {
    const char *plain;
    const Special *special;
} Stretch;

/* Takes the first stretch off `*text`. Of special tokens that start at one place, the longest wins. */
static Stretch take_stretch(Arena *arena, const Tokenizer *tokenizer, const char **text, bool normalised)
{
    const char *end = *text;
    const Special *best = NULL;
    for (; *end; end++) {
        for (int64_t i = 0; i < tokenizer->specials.count; i++) {
            const Special *special = &tokenizer->specials.items[i];
            if (special->normalised == normalised && text_starts_with(end, special->text) &&
                (!best || strlen(special->text) > strlen(best->text)))
                best = special;
        }
        if (best)
            break;
    }
    const Stretch stretch = {text_format(arena, "%.*s", (int)(end - *text), *text), best};
    *text = end + (best ? strlen(best->text) : 0);
    return stretch;
}

static bool encode_normalised(Arena *arena, const Tokenizer *tokenizer, const char *text, TokenSink *sink, Error *error)
{
    while (*text) {
        const Stretch stretch = take_stretch(arena, tokenizer, &text, true);
        if (!tokenizer->vocabulary->encode(tokenizer->state, stretch.plain, sink, error))
            return false;
        if (stretch.special)
            sink_push(sink, (int32_t)stretch.special->id);
    }
    return true;
}

static bool encode_written(Arena *arena, const Tokenizer *tokenizer, const char *text, TokenSink *sink, Error *error)
{
    while (*text) {
        const Stretch stretch = take_stretch(arena, tokenizer, &text, false);
        const char *plain = tokenizer->vocabulary->normalise(arena, stretch.plain);
        if (!encode_normalised(arena, tokenizer, plain, sink, error))
            return false;
        if (stretch.special)
            sink_push(sink, (int32_t)stretch.special->id);
    }
    return true;
}

static int32_t role_id(const Tokenizer *tokenizer, int64_t role)
{
    return (int32_t)tokenizer->specials.items[tokenizer->roles[role]].id;
}

bool tokenizer_encode(const Tokenizer *tokenizer, const char *text, int32_t *ids, int64_t length, int64_t *dropped,
                      Error *error)
{
    *dropped = 0;
    const bool starts = tokenizer->first_role == ROLE_START;
    if (length < starts + 1)
        return error_input(error, "a length of %" PRId64 " leaves no room for a prompt; use %d or more", length,
                           starts + 2);
    TokenSink sink = {.ids = ids, .room = length - 1};
    if (starts)
        sink_push(&sink, role_id(tokenizer, ROLE_START));

    Arena arena = {0};
    const bool encoded = check_utf8(text, error) && encode_written(&arena, tokenizer, text, &sink, error);
    arena_free(&arena);
    if (!encoded)
        return false;

    const int64_t kept = int_min(sink.count, sink.room);
    for (int64_t i = kept; i < length; i++)
        ids[i] = role_id(tokenizer, i == kept ? ROLE_END : ROLE_PAD);
    *dropped = sink.count - kept;
    return true;
}

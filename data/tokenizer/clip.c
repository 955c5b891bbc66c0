/* CLIP's byte-level BPE. PCRE2 cuts text into words, and each word's bytes are merged in the order of merges.txt. */
#include "core/base/text.h"
#include "data/tokenizer/vocabulary.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

enum { BYTE_COUNT = 256 };
static const char word_end[] = "</w>";
/* White space is spelled out, since PCRE2's \s also takes U+180E and Unicode's does not. */
static const char word_pattern[] = "'(?:s|t|re|ve|m|ll|d)|\\p{L}+|\\p{N}|[^\\t-\\r\\x{85}\\p{Z}\\p{L}\\p{N}]+";

typedef struct {
    int32_t left, right, merged;
    int32_t line; /* of merges.txt: the earliest merge is made first */
} Merge;

typedef struct {
    Arena arena;
    json_t *ids; /* vocab.json */
    int32_t inner_bytes[BYTE_COUNT], last_bytes[BYTE_COUNT];
    LIST(Merge) merges; /* sorted by pair */
    pcre2_code *word;
} Clip;

static int64_t clip_size(const void *self)
{
    return (int64_t)json_object_size(((const Clip *)self)->ids);
}

static int32_t clip_find(const void *self, const char *token)
{
    const json_t *id = json_object_get(((const Clip *)self)->ids, token);
    return id ? (int32_t)json_integer_value(id) : -1;
}

static int compare_pairs(const void *a, const void *b)
{
    const Merge *first = a, *second = b;
    return first->left != second->left ? first->left - second->left : first->right - second->right;
}

/* Opening. `made` marks the ids that bytes and merges lead to. */

static bool check_ids(const Clip *clip, Error *error)
{
    const char *token = NULL;
    json_t *id = NULL;
    json_object_foreach (clip->ids, token, id)
        if (!json_is_integer(id) || json_integer_value(id) < 0 || json_integer_value(id) >= clip_size(clip))
            return error_input(error, "'%s' has no id from 0 to %" PRId64 "; use the file that came with the model",
                               token, clip_size(clip) - 1);
    return true;
}

/* In the files a byte that prints in Latin-1 stands for itself, and the others take the characters from U+0100 on. */
static bool find_bytes(Clip *clip, Arena *scratch, bool *made, Error *error)
{
    int32_t spare = BYTE_COUNT;
    for (int32_t byte = 0; byte < BYTE_COUNT; byte++) {
        const bool prints = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
        char symbol[5] = "";
        utf8proc_encode_char(prints ? byte : spare++, (uint8_t *)symbol);
        const int32_t inner = clip_find(clip, symbol);
        const int32_t last = clip_find(clip, text_format(scratch, "%s%s", symbol, word_end));
        if (inner < 0 || last < 0)
            return error_input(error, "it lacks '%s%s', so it is not CLIP's; use the file that came with the model",
                               symbol, inner < 0 ? "" : word_end);
        clip->inner_bytes[byte] = inner;
        clip->last_bytes[byte] = last;
        made[inner] = made[last] = true;
    }
    return true;
}

/* Changes `line`. */
static bool parse_merge(Merge *out, const Clip *clip, char *line)
{
    char *space = strchr(line, ' ');
    if (!space)
        return false;
    *space = '\0';
    out->left = clip_find(clip, line);
    out->right = clip_find(clip, space + 1);
    memmove(space, space + 1, strlen(space + 1) + 1);
    out->merged = clip_find(clip, line);
    return out->left >= 0 && out->right >= 0 && out->merged >= 0;
}

static bool read_merges_file(char **out, Arena *scratch, const char *path, Error *error)
{
    Mapping file;
    if (!download_map(&file, path, error))
        return false;
    *out = memcpy(ARENA_NEW(scratch, char, file.size + 1), file.bytes, (size_t)file.size);
    file_unmap(&file);
    return true;
}

/* The same text, from tokenizer.json's list of such lines, or of pairs. */
static char *join_merges(Arena *scratch, json_t *merges)
{
    NameList lines = {0};
    size_t size = 1;
    for (size_t i = 0; i < json_array_size(merges); i++) {
        const char *left = "?", *right = "?", *line = json_string_value(json_array_get(merges, i));
        json_unpack(json_array_get(merges, i), "[s, s]", &left, &right);
        LIST_PUSH(scratch, lines, line ? line : text_format(scratch, "%s %s", left, right));
        size += strlen(lines.items[i]) + 1;
    }
    char *text = ARENA_NEW(scratch, char, size), *end = text;
    for (int64_t i = 0; i < lines.count; i++)
        end = stpcpy(stpcpy(end, lines.items[i]), "\n");
    return text;
}

static bool parse_merges(Clip *clip, char *rest, const char *path, bool *made, Error *error)
{
    for (int32_t number = 1; rest; number++) {
        char *line = strsep(&rest, "\n");
        line[strcspn(line, "\r")] = '\0';
        if (!*line || (number == 1 && text_starts_with(line, "#version")))
            continue;
        Merge merge = {.line = number};
        if (!parse_merge(&merge, clip, line))
            return error_input(
                error,
                "%s:%d: this is no pair of tokens from the vocabulary, so the file is truncated or another "
                "model's; copy or download the folder again",
                path, number);
        made[merge.merged] = true;
        LIST_PUSH(&clip->arena, clip->merges, merge);
    }
    if (!clip->merges.count)
        return error_input(error, "%s: it is truncated, and has no merges; copy or download it again", path);
    qsort(clip->merges.items, (size_t)clip->merges.count, sizeof(Merge), compare_pairs);
    return true;
}

/* A merges.txt that was cut at the end of a line reads well, but leaves tokens that no text can reach. */
static bool check_all_made(const Clip *clip, const json_t *special, const bool *made, Error *error)
{
    const char *token = NULL;
    json_t *id = NULL;
    json_object_foreach (clip->ids, token, id)
        if (!made[json_integer_value(id)] && !json_object_get(special, token))
            return error_input(error, "it is truncated: no merge makes the token '%s'; copy or download it again",
                               token);
    return true;
}

static bool read_files(Clip *clip, Arena *scratch, const VocabularySource *source, Error *error)
{
    json_t *model = json_object_get(source->whole, "model");
    const char *merges =
        source->whole ? source->path : path_join(scratch, path_parent(scratch, source->path), "merges.txt");
    clip->ids = json_incref(json_object_get(model, "vocab"));
    if (!source->whole && !download_json(&clip->ids, source->path, 0, error))
        return false;
    bool *made = ARENA_NEW(scratch, bool, clip_size(clip));
    if (!check_ids(clip, error) || !find_bytes(clip, scratch, made, error))
        return error_context(error, "%s", source->path);
    char *lines = join_merges(scratch, json_object_get(model, "merges"));
    return (source->whole || read_merges_file(&lines, scratch, merges, error)) &&
           parse_merges(clip, lines, merges, made, error) &&
           (check_all_made(clip, source->special, made, error) || error_context(error, "%s", merges));
}

static bool pcre2_failure(int code, Error *error)
{
    PCRE2_UCHAR message[256] = "";
    pcre2_get_error_message(code, message, sizeof message);
    return error_system(error, "PCRE2 cannot split text into words: %s", (const char *)message);
}

static bool clip_open(void **self, const VocabularySource *source, Error *error)
{
    Arena arena = {0}, scratch = {0};
    Clip *clip = ARENA_NEW(&arena, Clip, 1);
    clip->arena = arena;
    *self = clip;

    int code = 0;
    PCRE2_SIZE place = 0;
    clip->word = pcre2_compile((PCRE2_SPTR)word_pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF, &code, &place, NULL);
    const bool opened = clip->word ? read_files(clip, &scratch, source, error) : pcre2_failure(code, error);
    arena_free(&scratch);
    return opened;
}

static void clip_close(void *self)
{
    Clip *clip = self;
    if (!clip)
        return;
    pcre2_code_free(clip->word);
    json_decref(clip->ids);
    Arena arena = clip->arena;
    arena_free(&arena);
}

/* Encoding */

/* NFC, then lower case. */
static const char *clip_normalise(Arena *arena, const char *text)
{
    enum { CAPITAL_DOTTED_I = 0x130, COMBINING_DOT = 0x307, LONGEST_CHARACTER = 4 };
    const utf8proc_option_t nfc = UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    int64_t count = utf8proc_decompose((const uint8_t *)text, 0, NULL, 0, nfc);
    assert(count >= 0);
    int32_t *points = ARENA_NEW(arena, int32_t, count);
    count = utf8proc_normalize_utf32(points, utf8proc_decompose((const uint8_t *)text, 0, points, count, nfc), nfc);

    uint8_t *lower = ARENA_NEW(arena, uint8_t, LONGEST_CHARACTER * count + 1), *end = lower;
    for (int64_t i = 0; i < count; i++) {
        end += utf8proc_encode_char(utf8proc_tolower(points[i]), end);
        /* The one letter whose lower case is two characters. */
        if (points[i] == CAPITAL_DOTTED_I)
            end += utf8proc_encode_char(COMBINING_DOT, end);
    }
    return (const char *)lower;
}

static const Merge *earliest_merge(const Clip *clip, const int32_t *ids, int64_t count)
{
    const Merge *best = NULL;
    for (int64_t i = 0; i + 1 < count; i++) {
        const Merge pair = {.left = ids[i], .right = ids[i + 1]};
        const Merge *merge = bsearch(&pair, clip->merges.items, (size_t)clip->merges.count, sizeof pair, compare_pairs);
        if (merge && (!best || merge->line < best->line))
            best = merge;
    }
    return best;
}

/* `ids` is working space, with room for `count`. */
static void encode_word(const Clip *clip, const uint8_t *word, int64_t count, int32_t *ids, TokenSink *sink)
{
    for (int64_t i = 0; i < count; i++)
        ids[i] = (i + 1 < count ? clip->inner_bytes : clip->last_bytes)[word[i]];
    for (const Merge *merge; (merge = earliest_merge(clip, ids, count));) {
        int64_t kept = 0;
        for (int64_t i = 0; i < count;) {
            const bool joins = i + 1 < count && ids[i] == merge->left && ids[i + 1] == merge->right;
            ids[kept++] = joins ? merge->merged : ids[i];
            i += joins ? 2 : 1;
        }
        count = kept;
    }
    for (int64_t i = 0; i < count; i++)
        sink_push(sink, ids[i]);
}

static bool clip_encode(const void *self, const char *text, TokenSink *sink, Error *error)
{
    const Clip *clip = self;
    const uint8_t *bytes = (const uint8_t *)text;
    const size_t size = strlen(text);
    pcre2_match_data *match = pcre2_match_data_create_from_pattern(clip->word, NULL);
    if (!match)
        return pcre2_failure(PCRE2_ERROR_NOMEMORY, error);
    const PCRE2_SIZE *span = pcre2_get_ovector_pointer(match);
    Arena arena = {0};
    int32_t *ids = ARENA_NEW(&arena, int32_t, size);
    int code = 0;
    for (size_t at = 0; (code = pcre2_match(clip->word, bytes, size, at, PCRE2_NO_UTF_CHECK, match, NULL)) > 0;) {
        encode_word(clip, bytes + span[0], (int64_t)(span[1] - span[0]), ids, sink);
        at = span[1];
    }
    arena_free(&arena);
    pcre2_match_data_free(match);
    return code == PCRE2_ERROR_NOMATCH || pcre2_failure(code, error);
}

const Vocabulary clip_vocabulary = {.file = "vocab.json",
                                    .open = clip_open,
                                    .close = clip_close,
                                    .size = clip_size,
                                    .find = clip_find,
                                    .normalise = clip_normalise,
                                    .encode = clip_encode};

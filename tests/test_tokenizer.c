/* The tokenizers against the ids that scripts/record_tokenizers.py took from transformers, and on damaged files. */
#include "core/base/integer.h"
#include "core/base/text.h"
#include "data/tokenizer.h"
#include "tests/support/scratch.h"

#include <jansson.h>
#include <string.h>

enum { MOST_IDS = 64 };
static const char *const folders[] = {"tests/recorded/flux/tokenizer", "tests/recorded/flux/tokenizer_2"};

typedef struct {
    TokenizerKind kind;
    const char *name;
} File;

static const File clip_config = {TOKENIZER_CLIP, "tokenizer_config.json"}, vocab = {TOKENIZER_CLIP, "vocab.json"},
                  merges = {TOKENIZER_CLIP, "merges.txt"}, t5_config = {TOKENIZER_T5, "tokenizer_config.json"},
                  spiece = {TOKENIZER_T5, "spiece.model"};
static const File *const files[] = {&clip_config, &vocab, &merges, &t5_config, &spiece};

static Tokenizer *open_folder(TokenizerKind kind, const char *folder)
{
    Tokenizer *tokenizer = NULL;
    Error error;
    assert_ok(tokenizer_open(&tokenizer, kind, folder, &error), error);
    return tokenizer;
}

static char *read_recorded(Scratch *scratch, const File *file, int64_t *size)
{
    return scratch_read(scratch, path_join(&scratch->arena, folders[file->kind], file->name), size);
}

/* Makes the scratch folder a copy of a recorded one, with other bytes in one file. Returns that file's path. */
static const char *copy_with(Scratch *scratch, const File *changed, const char *bytes, int64_t size)
{
    for (int i = 0; i < COUNT_OF(files); i++)
        if (files[i]->kind == changed->kind && files[i] != changed) {
            int64_t whole = 0;
            const char *original = read_recorded(scratch, files[i], &whole);
            scratch_bytes(scratch, files[i]->name, original, whole);
        }
    return scratch_bytes(scratch, changed->name, bytes, size);
}

static const char *copy_replacing(Scratch *scratch, const File *file, const char *old, const char *new)
{
    const char *text = read_recorded(scratch, file, NULL), *at = strstr(text, old);
    assert_non_null(at);
    const char *changed = text_format(&scratch->arena, "%.*s%s%s", (int)(at - text), text, new, at + strlen(old));
    return copy_with(scratch, file, changed, (int64_t)strlen(changed));
}

static void assert_not_opened(const Scratch *scratch, const File *file, const char *complaint)
{
    Tokenizer *tokenizer = NULL;
    Error error;
    assert_refused(tokenizer_open(&tokenizer, file->kind, scratch->folder, &error), error, scratch->folder, file->name,
                   complaint);
    assert_null(tokenizer);
}

static void assert_encodes(const Tokenizer *tokenizer, const json_t *record)
{
    const char *prompt = json_string_value(json_object_get(record, "prompt"));
    const json_t *want = json_object_get(record, "ids");
    const int64_t length = (int64_t)json_array_size(want);
    assert_in_range(length, 1, MOST_IDS);
    int32_t ids[MOST_IDS];
    int64_t dropped = -1;
    Error error;
    assert_ok(tokenizer_encode(tokenizer, prompt, ids, length, &dropped, &error), error);
    for (int64_t i = 0; i < length; i++) {
        const int id = (int)json_integer_value(json_array_get(want, (size_t)i));
        if (ids[i] != id)
            fail_msg("token %d of '%s' is %d, and not %d", (int)i, prompt, ids[i], id);
        assert_in_range(id, 0, tokenizer_size(tokenizer) - 1);
    }
    assert_int_equal(dropped, json_integer_value(json_object_get(record, "dropped")));
}

static void assert_as_recorded(Scratch *scratch, TokenizerKind kind, const char *folder)
{
    Tokenizer *tokenizer = open_folder(kind, folder);
    char *rest = scratch_read(scratch, "tests/recorded/flux/tokens.jsonl", NULL);
    int compared = 0;
    for (const char *line; *(line = strsep(&rest, "\n"));) {
        json_t *record = json_loads(line, 0, NULL);
        assert_non_null(record);
        if (text_equal(json_string_value(json_object_get(record, "kind")), kind == TOKENIZER_CLIP ? "clip" : "t5")) {
            assert_encodes(tokenizer, record);
            compared++;
        }
        json_decref(record);
    }
    assert_true(compared > 40);
    tokenizer_close(tokenizer);
}

static void clip_gives_the_ids_of_transformers(void **state)
{
    assert_as_recorded(*state, TOKENIZER_CLIP, folders[TOKENIZER_CLIP]);
}

static void t5_gives_the_ids_of_transformers(void **state)
{
    assert_as_recorded(*state, TOKENIZER_T5, folders[TOKENIZER_T5]);
}

static void tokenizer_json_alone_gives_the_same_ids(void **state)
{
    Scratch *scratch = *state;
    assert_as_recorded(scratch, TOKENIZER_CLIP, "tests/recorded/resaved/tokenizer");
    assert_as_recorded(scratch, TOKENIZER_T5, "tests/recorded/resaved/tokenizer_2");
    /* Each kind is given the other's. */
    for (TokenizerKind kind = TOKENIZER_CLIP; kind <= TOKENIZER_T5; kind++) {
        const char *own = path_name(folders[kind]), *other = path_name(folders[!kind]);
        scratch_text(scratch, "tokenizer_config.json",
                     scratch_read(scratch,
                                  text_format(&scratch->arena, "tests/recorded/resaved/%s/tokenizer_config.json", own),
                                  NULL));
        scratch_text(scratch, "tokenizer.json",
                     scratch_read(scratch,
                                  text_format(&scratch->arena, "tests/recorded/resaved/%s/tokenizer.json", other),
                                  NULL));
        assert_not_opened(scratch, &(File){kind, "tokenizer.json"}, "came with the model");
    }
}

static void a_config_may_set_no_limit_on_the_length(void **state)
{
    Scratch *scratch = *state;
    copy_replacing(scratch, &t5_config, "\"model_max_length\": 512",
                   "\"model_max_length\": 1000000000000000019884624838656");
    assert_as_recorded(scratch, TOKENIZER_T5, scratch->folder);
}

static void reads_merges_with_windows_line_ends(void **state)
{
    Scratch *scratch = *state;
    const char *text = "";
    for (char *rest = read_recorded(scratch, &merges, NULL); rest;)
        text = text_format(&scratch->arena, "%s%s\r\n", text, strsep(&rest, "\n"));
    copy_with(scratch, &merges, text, (int64_t)strlen(text));
    assert_as_recorded(scratch, TOKENIZER_CLIP, scratch->folder);
}

static void takes_special_tokens_from_the_config(void **state)
{
    Scratch *scratch = *state;
    copy_replacing(scratch, &t5_config, "\"pad_token\": \"<pad>\"",
                   "\"pad_token\": {\"content\": \"<gap>\"}, \"added_tokens_decoder\": "
                   "{\"107\": {\"content\": \"<gap>\"}, \"108\": {\"content\": \"<gap>s\"}}");
    Tokenizer *tokenizer = open_folder(TOKENIZER_T5, scratch->folder);
    json_t *record =
        json_pack("{s:s, s:[i,i,i,i,i]}", "prompt", "<gap>s<extra_id_0><gap>", "ids", 108, 106, 107, 1, 107);
    assert_encodes(tokenizer, record);
    assert_int_equal(tokenizer_size(tokenizer), 109);
    json_decref(record);
    tokenizer_close(tokenizer);
}

static void refuses_what_it_cannot_encode(void **state)
{
    (void)state;
    /* Latin-1, a character cut short, a surrogate, and one that is spelled too long. */
    const char *const prompts[] = {"caf\xE9 au lait", "cat\xF0\x9F\xA6", "cat\xED\xA0\x80", "cat\xC0\xAF"};
    for (TokenizerKind kind = TOKENIZER_CLIP; kind <= TOKENIZER_T5; kind++) {
        Tokenizer *tokenizer = open_folder(kind, folders[kind]);
        int32_t ids[MOST_IDS];
        int64_t dropped = 0;
        Error error;
        for (int i = 0; i < COUNT_OF(prompts); i++)
            assert_refused(tokenizer_encode(tokenizer, prompts[i], ids, MOST_IDS, &dropped, &error), error,
                           "not UTF-8 at byte 4");
        assert_refused(tokenizer_encode(tokenizer, "cat", ids, kind == TOKENIZER_CLIP, &dropped, &error), error,
                       "no room");
        tokenizer_close(tokenizer);
    }
}

static void names_a_file_that_is_missing_or_damaged(void **state)
{
    Scratch *scratch = *state;
    static const char pointer[] = "version https://git-lfs.github.com/spec/v1\nsize 9\n", page[] = "<html></html>\n";
    for (int i = 0; i < COUNT_OF(files); i++) {
        int64_t size = 0;
        const char *whole = read_recorded(scratch, files[i], &size);
        const char *path = copy_with(scratch, files[i], whole, size / 2);
        assert_not_opened(scratch, files[i], "truncated");
        scratch_text(scratch, files[i]->name, "");
        assert_not_opened(scratch, files[i], "empty");
        scratch_text(scratch, files[i]->name, pointer);
        assert_not_opened(scratch, files[i], "Git LFS pointer");
        scratch_text(scratch, files[i]->name, page);
        assert_not_opened(scratch, files[i], "download");
        Error error;
        assert_ok(path_remove(path, &error), error);
        assert_not_opened(scratch, files[i], "No such file");
    }
}

static void refuses_merges_cut_between_lines(void **state)
{
    char *text = read_recorded(*state, &merges, NULL);
    *strrchr(text, '\n') = '\0';
    copy_with(*state, &merges, text, strrchr(text, '\n') + 1 - text);
    assert_not_opened(*state, &merges, "truncated");
}

static void refuses_a_sentencepiece_model_cut_between_fields(void **state)
{
    int64_t size = 0;
    const char *bytes = read_recorded(*state, &spiece, &size);
    /* Each piece is a tag, a length and that many bytes. */
    for (int64_t cut = 0; bytes[cut] == '\n';) {
        cut += 2 + bytes[cut + 1];
        copy_with(*state, &spiece, bytes, cut);
        assert_not_opened(*state, &spiece, "truncated");
    }
}

static void refuses_files_that_do_not_belong_together(void **state)
{
    const struct {
        const File *file;
        const char *old, *new, *complaint;
    } cases[] = {
        {&vocab, "\"!\": 0", "\"!\": 5000", "'!' has no id"},
        {&vocab, "\"!\": 0", "\"bang\": 0", "not CLIP's"},
        {&merges, "0.2\n", "0.2\nz zz\n", "merges.txt:2"},
        {&clip_config, "bos_token", "first_token", "no bos_token"},
        {&clip_config, "<|startoftext|>", "<s>", "<s> does not fit"},
        {&clip_config, "\"592\"", "\"49406\"", "does not fit"},
        {&clip_config, "\"592\"", "\"first\"", "not an id"},
        {&t5_config, "\"extra_ids\": 11", "\"extra_ids\": -1", "extra_ids"},
        {&t5_config, "{", "{\"added_tokens_decoder\": {\"32099\": {\"content\": \"<extra_id_0>\"}}, ", "does not fit"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        copy_replacing(*state, cases[i].file, cases[i].old, cases[i].new);
        assert_not_opened(*state, cases[i].file, cases[i].complaint);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(clip_gives_the_ids_of_transformers),
        SCRATCH_TEST(t5_gives_the_ids_of_transformers),
        SCRATCH_TEST(tokenizer_json_alone_gives_the_same_ids),
        SCRATCH_TEST(a_config_may_set_no_limit_on_the_length),
        SCRATCH_TEST(reads_merges_with_windows_line_ends),
        SCRATCH_TEST(takes_special_tokens_from_the_config),
        cmocka_unit_test(refuses_what_it_cannot_encode),
        SCRATCH_TEST(names_a_file_that_is_missing_or_damaged),
        SCRATCH_TEST(refuses_merges_cut_between_lines),
        SCRATCH_TEST(refuses_a_sentencepiece_model_cut_between_fields),
        SCRATCH_TEST(refuses_files_that_do_not_belong_together),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

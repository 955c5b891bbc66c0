/* Reads prompts, and turns them into tokens. */
#include "cmd/sample/prompts.h"

#include "data/tokenizer.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_WARNINGS = 5 };

/* Lines may end in any of the three ways, and blank ones are passed over. */
static bool read_lines(NameList *lines, Arena *arena, const char *path, Error *error)
{
    Mapping file;
    if (!file_map(&file, path, error))
        return false;
    char *text = ARENA_NEW(arena, char, file.size + 1);
    if (file.size > 0)
        memcpy(text, file.bytes, (size_t)file.size);
    const bool plain = (int64_t)strlen(text) == file.size;
    file_unmap(&file);
    if (!plain)
        return error_input(error, "%s is not UTF-8 text; save it as that, and not as UTF-16", path);
    text += text_starts_with(text, "\xef\xbb\xbf") ? 3 : 0;
    for (char *line; (line = strsep(&text, "\r\n"));)
        if (line[strspn(line, " \t")])
            LIST_PUSH(arena, *lines, line);
    return lines->count > 0 || error_input(error, "%s has no prompts; write one on each line", path);
}

static bool encode_with(const Tokenizer *tokenizer, const TextInput *input, const NameList *texts, int32_t *ids,
                        Error *error)
{
    if (tokenizer_size(tokenizer) > input->vocab)
        return error_input(error,
                           "%s has %" PRId64 " tokens, but %s only %" PRId64 " embeddings; use the parts of one model",
                           input->folder, tokenizer_size(tokenizer), input->encoder, input->vocab);
    int64_t truncated = 0;
    for (int64_t i = 0; i < texts->count; i++) {
        int64_t dropped = 0;
        if (!tokenizer_encode(tokenizer, texts->items[i], ids + i * input->length, input->length, &dropped, error))
            return error_context(error, "prompt %" PRId64, i + 1);
        if (dropped > 0 && ++truncated <= MOST_WARNINGS)
            warning("prompt %" PRId64 " is truncated for %s, which takes %" PRId64
                    " tokens and leaves out the last %" PRId64 "; %s",
                    i + 1, input->encoder, input->length, dropped, input->remedy);
    }
    if (truncated > MOST_WARNINGS)
        warning("so are %" PRId64 " more prompts", truncated - MOST_WARNINGS);
    return true;
}

static int32_t *add_column(Batch *tokens, Schema *schema, Arena *arena, const char *name, Shape shape)
{
    schema->columns[schema->column_count] = (Column){.name = name, .dtype = DTYPE_I32, .shape = shape};
    return tokens->columns[schema->column_count++] = ARENA_NEW(arena, int32_t, tokens->count * shape_count(shape));
}

/* The end token has the largest id, and also pads the row. */
static int32_t find_end(const int32_t *ids, int64_t length)
{
    int32_t end = 0;
    for (int32_t at = 1; at < length; at++)
        end = ids[at] > ids[end] ? at : end;
    return end;
}

static bool encode(Prompts *prompts, Schema *schema, Arena *arena, const TextInput *input, Error *error)
{
    int32_t *ids = add_column(&prompts->tokens, schema, arena, input->column, SHAPE(input->length));
    Tokenizer *tokenizer = NULL;
    const bool encoded = tokenizer_open(&tokenizer, input->kind, input->folder, error) &&
                         encode_with(tokenizer, input, &prompts->texts, ids, error);
    tokenizer_close(tokenizer);
    int32_t *ends =
        input->end_column ? add_column(&prompts->tokens, schema, arena, input->end_column, (Shape){0}) : NULL;
    for (int64_t i = 0; ends && i < prompts->texts.count; i++)
        ends[i] = find_end(ids + i * input->length, input->length);
    return encoded;
}

bool prompts_read(Prompts *out, Arena *arena, const Model *model, const SampleSettings *sample,
                  const SampleOptions *options, Error *error)
{
    Schema *schema = ARENA_NEW(arena, Schema, 1);
    *out = (Prompts){.tokens = {.schema = schema, .count = 1}};
    if (model->text_inputs.count == 0)
        return true;
    if (sample->prompt)
        LIST_PUSH(arena, out->texts, sample->prompt);
    else if (!sample->prompts)
        return error_input(error, "%s needs to be told what to draw; give --prompt TEXT or --prompts FILE",
                           model_title(model));
    else if (!read_lines(&out->texts, arena, sample->prompts, error))
        return error_context(error, "--prompts");
    out->tokens.count = out->texts.count;
    for (int64_t i = 0; i < model->text_inputs.count; i++) {
        TextInput input = model->text_inputs.items[i];
        input.length = input.length ? input.length : options->text_length;
        if (!encode(out, schema, arena, &input, error))
            return false;
    }
    return true;
}

/* Runs each of the model's tokenizers over some texts. */
#include "cmd/common/tokens.h"

#include "data/tokenizer.h"

#include <inttypes.h>

enum { MOST_WARNINGS = 5 };

typedef struct {
    NameList texts;
    TextKind kind;
    TextInput input;
} Job;

/* `dropped` has a count of tokens for each text. A set may have thousands of captions, so those get one line. */
static void warn_of_truncation(const Job *job, const int64_t *dropped)
{
    const TextInput *input = &job->input;
    int64_t truncated = 0, worst = 0;
    for (int64_t i = 0; i < job->texts.count; i++) {
        worst = dropped[i] > dropped[worst] ? i : worst;
        if (dropped[i] > 0 && ++truncated <= MOST_WARNINGS && job->kind == TEXTS_ARE_PROMPTS)
            warning("prompt %" PRId64 " is truncated for %s, which takes %" PRId64
                    " tokens and leaves out the last %" PRId64 "; %s",
                    i + 1, input->encoder, input->length, dropped[i],
                    input->remedy ? input->remedy : "raise sample.text_length");
    }
    if (truncated > MOST_WARNINGS && job->kind == TEXTS_ARE_PROMPTS)
        warning("so are %" PRId64 " more prompts", truncated - MOST_WARNINGS);
    if (truncated > 0 && job->kind == TEXTS_ARE_CAPTIONS)
        warning("%" PRId64 " caption%s truncated for %s, which takes %" PRId64 " tokens and leaves out up to %" PRId64
                ", of '%.40s...'; %s",
                truncated, truncated == 1 ? " is" : "s are", input->encoder, input->length, dropped[worst],
                job->texts.items[worst], input->remedy ? input->remedy : "raise model.text_tokens");
}

static bool encode_with(const Tokenizer *tokenizer, const Job *job, Arena *arena, int32_t *ids, Error *error)
{
    const TextInput *input = &job->input;
    if (tokenizer_size(tokenizer) > input->vocab)
        return error_input(error,
                           "%s has %" PRId64 " tokens, but %s only %" PRId64 " embeddings; use the parts of one model",
                           input->folder, tokenizer_size(tokenizer), input->encoder, input->vocab);
    int64_t *dropped = ARENA_NEW(arena, int64_t, job->texts.count);
    for (int64_t i = 0; i < job->texts.count; i++)
        if (!tokenizer_encode(tokenizer, job->texts.items[i], ids + i * input->length, input->length, &dropped[i],
                              error))
            return job->kind == TEXTS_ARE_PROMPTS ? error_context(error, "prompt %" PRId64, i + 1)
                                                  : error_context(error, "the caption '%.80s'", job->texts.items[i]);
    warn_of_truncation(job, dropped);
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

static bool encode(Batch *tokens, Schema *schema, Arena *arena, const Job *job, Error *error)
{
    const TextInput *input = &job->input;
    if (input->fetch && !path_is_folder(input->folder))
        return error_input(error, "%s's tokenizer, %s, is missing; fetch it with: %s", input->encoder, input->folder,
                           input->fetch);
    int32_t *ids = add_column(tokens, schema, arena, input->column, SHAPE(input->length));
    Tokenizer *tokenizer = NULL;
    const bool encoded =
        tokenizer_open(&tokenizer, input->kind, input->folder, error) && encode_with(tokenizer, job, arena, ids, error);
    tokenizer_close(tokenizer);
    int32_t *ends = input->end_column ? add_column(tokens, schema, arena, input->end_column, (Shape){0}) : NULL;
    for (int64_t i = 0; ends && i < tokens->count; i++)
        ends[i] = find_end(ids + i * input->length, input->length);
    return encoded;
}

bool tokens_make(Batch *out, Arena *arena, const Model *model, NameList texts, TextKind kind, int64_t length,
                 Error *error)
{
    Schema *schema = ARENA_NEW(arena, Schema, 1);
    *out = (Batch){.schema = schema, .count = texts.count};
    for (int64_t i = 0; i < model->text_inputs.count; i++) {
        Job job = {texts, kind, model->text_inputs.items[i]};
        job.input.length = job.input.length ? job.input.length : length;
        if (!encode(out, schema, arena, &job, error))
            return false;
    }
    return true;
}

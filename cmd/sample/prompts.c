/* Reads prompts, and turns them into tokens. */
#include "cmd/sample/prompts.h"

#include "cmd/common/tokens.h"

#include <string.h>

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

bool prompts_read(Prompts *out, Arena *arena, const Model *model, const SampleSettings *sample,
                  const SampleOptions *options, Error *error)
{
    *out = (Prompts){.tokens = {.schema = ARENA_NEW(arena, Schema, 1), .count = 1}};
    if (model->text_inputs.count == 0)
        return true;
    if (sample->prompt)
        LIST_PUSH(arena, out->texts, sample->prompt);
    else if (!sample->prompts)
        return error_input(error, "%s needs to be told what to draw; give --prompt TEXT or --prompts FILE",
                           model_title(model));
    else if (!read_lines(&out->texts, arena, sample->prompts, error))
        return error_context(error, "--prompts");
    const NameList empty = {(const char *[]){""}, 1, 1};
    return tokens_make(&out->tokens, arena, model, out->texts, TEXTS_ARE_PROMPTS, options->text_length, error) &&
           (options->cfg == 1 ||
            tokens_make(&out->empty, arena, model, empty, TEXTS_ARE_PROMPTS, options->text_length, error));
}

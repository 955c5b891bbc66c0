/* T5's Unigram model, on SentencePiece, which has only a C++ interface. No exception leaves this file. */
extern "C" {
#include "data/tokenizer/vocabulary.h"
}

#include <algorithm>
#include <cstring>
#include <exception>
#include <sentencepiece_processor.h>
#include <utf8proc.h>

namespace
{

using Processor = sentencepiece::SentencePieceProcessor;

template <typename Work> bool guarded(Error *error, Work work) noexcept
{
    try {
        return work();
    } catch (const std::exception &problem) {
        return error_system(error, "SentencePiece failed: %s", problem.what());
    } catch (...) {
        return error_system(error, "SentencePiece failed, and gave no reason");
    }
}

/* A model that was cut between two pieces parses, and would give wrong ids. But the normaliser is written after them.
 * The file is a row of Protocol Buffers fields: each a tag, a length in groups of 7 bits, and that many bytes. */
bool has_normaliser(const Mapping &file)
{
    constexpr uint8_t normaliser_tag = 0x1A;
    int64_t at = 0;
    while (at < file.size && file.bytes[at] != normaliser_tag) {
        int64_t length = 0;
        for (int shift = 0; ++at < file.size && shift < 35; shift += 7) {
            length |= static_cast<int64_t>(file.bytes[at] & 0x7F) << shift;
            if (file.bytes[at] < 0x80)
                break;
        }
        at += 1 + length;
    }
    return at < file.size;
}

bool load(void **self, const Mapping &file, const char *path, Error *error)
{
    auto *processor = new Processor;
    *self = processor;
    /* Before 0.1.97 it takes a string_view of its own, and this makes either. */
    const auto *bytes = reinterpret_cast<const char *>(file.bytes);
    return (has_normaliser(file) && processor->LoadFromSerializedProto({bytes, static_cast<size_t>(file.size)}).ok()) ||
           error_input(error, "%s: it is truncated, or not a SentencePiece model; copy or download it again", path);
}

bool t5_open(void **self, const VocabularySource *source, Error *error) noexcept
{
    Arena arena{};
    Mapping file{};
    const bool opened =
        (source->whole ? unigram_convert(&file, &arena, source, error) : download_map(&file, source->path, error)) &&
        guarded(error, [&] { return load(self, file, source->path, error); });
    if (!source->whole)
        file_unmap(&file);
    arena_free(&arena);
    return opened;
}

void t5_close(void *self) noexcept
{
    delete static_cast<Processor *>(self);
}

int64_t t5_size(const void *self) noexcept
{
    return static_cast<const Processor *>(self)->GetPieceSize();
}

int32_t t5_find(const void *self, const char *token) noexcept
{
    /* What it does not have, it gives the id of the unknown token. */
    const auto *processor = static_cast<const Processor *>(self);
    const int id = processor->PieceToId(token);
    return processor->IdToPiece(id) == token ? id : -1;
}

/* SentencePiece parts words only at what the model's map turns into a space, and transformers at any white space. */
const char *t5_normalise(Arena *arena, const char *text) noexcept
{
    constexpr int32_t next_line = 0x85;
    const size_t size = strlen(text);
    const auto *at = reinterpret_cast<const uint8_t *>(text), *stop = at + size;
    char *spaced = static_cast<char *>(arena_alloc(arena, size + 1, 1)), *end = spaced;
    while (at < stop) {
        int32_t point = 0;
        const auto bytes = utf8proc_iterate(at, stop - at, &point);
        if (point == next_line || utf8proc_category_string(point)[0] == 'Z')
            *end++ = ' ';
        else
            end = std::copy_n(at, bytes, end);
        at += bytes;
    }
    return spaced;
}

bool t5_encode(const void *self, const char *text, TokenSink *sink, Error *error) noexcept
{
    return guarded(error, [&] {
        std::vector<int> ids;
        const auto status = static_cast<const Processor *>(self)->Encode(text, &ids);
        for (const int id : ids)
            sink_push(sink, id);
        return status.ok() || error_system(error, "SentencePiece failed: %s", status.ToString().c_str());
    });
}

} // namespace

const Vocabulary t5_vocabulary = {.file = "spiece.model",
                                  .open = t5_open,
                                  .close = t5_close,
                                  .size = t5_size,
                                  .find = t5_find,
                                  .normalise = t5_normalise,
                                  .encode = t5_encode};

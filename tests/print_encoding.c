/* For scripts/compare_flux.py: takes the arguments of `ftrain sample` for FLUX, and writes what T5 makes of the first
 * prompt to stdout, as raw numbers in the run's precision. */
#include "cmd/common/request.h"
#include "cmd/common/trained.h"
#include "cmd/sample/prompts.h"
#include "parallel/engine/rows.h"

static bool print_text(Engine *engine, Arena *arena, const Batch *tokens, Error *error)
{
    const size_t bytes = (size_t)rows_result_bytes(engine, 0);
    Feed feed = {"t5_tokens", tokens->columns[schema_index(tokens->schema, "t5_tokens")], 1, 0};
    const RowWork work = {.numbers = {0, 1}, .feeds = {&feed, 1, 1}, .results = arena_alloc(arena, 1, bytes)};
    return rows_run(engine, &work, error) && fwrite(work.results, 1, bytes, stdout) == bytes;
}

static bool print_encoding(const Invocation *call, Error *error)
{
    Trained flux;
    SamplingRequest request;
    Prompts prompts;
    if (!trained_open_any(&flux, call, error) ||
        !request_sampling(&request, call->arena, &flux.settings, &flux.model, error) ||
        !prompts_read(&prompts, call->arena, &flux.model, &flux.settings.sample, &request.sampling.options, error))
        return false;
    const PlanRequest *t5 = segment_requests(call->arena, &request).each.items;
    while (!text_equal(t5->segment->name, "t5"))
        t5++;
    Engine engine = {0};
    const bool done =
        trained_load(&flux, call, &engine, *t5, error) && print_text(&engine, call->arena, &prompts.tokens, error);
    engine_close(&engine);
    return done;
}

int main(int count, char **arguments)
{
    (void)count;
    Arena arena = {0};
    Invocation call = {0};
    Error error = {0};
    const bool done = invocation_parse(&call, &arena, &sample_command, arguments + 1, &error) &&
                      world_open(&call.world, &error) && print_encoding(&call, &error);
    if (done)
        world_close(call.world);
    else
        note("%s\n", error.message);
    arena_free(&arena);
    return done ? 0 : (int)error.fault;
}

/* For scripts/compare_flux.py: takes the arguments of `ftrain sample` for FLUX, and writes what T5 makes of the first
 * prompt to stdout, as raw numbers in the run's precision. */
#include "cmd/flux/prompts.h"
#include "cmd/flux/runner.h"

static bool print_encoding(const Invocation *call, Error *error)
{
    Flux flux;
    Prompts prompts;
    if (!flux_read_settings(&flux, call, error) || !flux_open(&flux, call, 1, error) ||
        !prompts_read(&prompts, call->arena, &flux, error))
        return false;
    Engine engine;
    void *text = NULL;
    const Work work = {.count = 1, .feeds = {{"tokens", prompts.t5, 1, 0}}};
    const bool done = runner_open(&engine, &flux.phases[PHASE_T5], flux.settings.run.hardware, call->world, error) &&
                      runner_run(&text, call->arena, &engine, &work, error);
    if (done)
        fwrite(text, (size_t)dtype_bytes(precision_dtype(engine.hardware.precision)),
               (size_t)(flux.options.text_length * flux.config.t5.width), stdout);
    return runner_close(&engine, done, error);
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

/* Both ends of a launch of the test program itself. */
#include "tests/support/ranks.h"

#include "cmd/common/command.h"
#include "tests/support/mpirun.h"

#include <stdlib.h>
#include <string.h>

static void fail_with(World *world, const Error *error)
{
    world_fail(world, error);
    exit((int)error->fault);
}

int ranks_serve(RankWork *work, const char *argument)
{
    /* Outside a test, this is what makes cmocka say which assertion failed. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    World *world = NULL;
    Error error;
    if (!world_open(&world, &error))
        fail_with(world, &error);
    work(world, argument);
    world_close(world);
    return 0;
}

void ranks_run(Scratch *scratch, int ranks, const char *argument)
{
    const char *self = repository_path(scratch, "/proc/self/exe"), *count = text_format(&scratch->arena, "%d", ranks);
    const Outcome outcome =
        command_wait(scratch, ranks == 1 ? process_start(scratch, ARGUMENTS(self), ARGUMENTS(argument))
                                         : mpirun_start_any(scratch, ARGUMENTS("-n", count, self, argument)));
    if (outcome.status == 0)
        return;
    /* cmocka would cut it short. */
    const char *last = outcome.err;
    for (const char *next = last; (next = strstr(next, "\n$ ")); next++)
        last = next;
    fputs(last, stderr);
    fail_msg("the launch on %d ranks exited %d", ranks, outcome.status);
}

/* ---- Scripts ---- */

void script_add(Scratch *scratch, Script *script, int ranks, const char *format, ...)
{
    assert_in_range(ranks, 1, SCRIPT_MOST_RANKS);
    char line[2048];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    assert_in_range(length, 1, sizeof line - 1);
    const char *before = script->lines[ranks];
    script->lines[ranks] = text_format(&scratch->arena, "%s%s\n", before ? before : "", line);
}

void script_run(Scratch *scratch, Script *script)
{
    for (int ranks = 1; ranks <= SCRIPT_MOST_RANKS; ranks++)
        if (script->lines[ranks])
            ranks_run(scratch, ranks, scratch_text(scratch, ".script", script->lines[ranks]));
    *script = (Script){0};
}

static void perform_line(World *world, char *line)
{
    note("\n$ %s\n", line);
    const Command *command = text_equal(strsep(&line, "|"), "sample") ? &sample_command : &train_command;
    Arena arena = {0};
    LIST(char *) words = {0};
    while (line) {
        char *word = strsep(&line, "|");
        if (*word)
            LIST_PUSH(&arena, words, word);
    }
    LIST_PUSH(&arena, words, NULL);
    Invocation call;
    Error error;
    const bool parsed = invocation_parse(&call, &arena, command, words.items, &error);
    call.world = world;
    if (!parsed || !command->run(&call, &error))
        fail_with(world, &error);
    arena_free(&arena);
    /* The next command may read what this one wrote. */
    world_barrier(world);
}

void script_perform(World *world, const char *path)
{
    Scratch own = {0};
    for (char *rest = scratch_read(&own, path, NULL); *rest;)
        perform_line(world, strsep(&rest, "\n"));
    arena_free(&own.arena);
}

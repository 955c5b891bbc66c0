/* The program: picks a command, runs it, and turns the outcome into one message and an exit status. */
#include "cmd/common/agreement.h"
#include "cmd/common/build.h"
#include "cmd/common/process.h"
#include "cmd/train/stop.h"
#include "core/base/integer.h"
#include "core/config/print.h"
#include "core/world/launcher.h"

#include <string.h>

static const Command *const commands[] = {&train_command, &sample_command,  &eval_command,
                                          &score_command, &compare_command, &export_command,
                                          &plan_command,  &data_command,    &doctor_command};

static void print_overview(FILE *out, Arena *arena)
{
    fprintf(out, "usage: ftrain COMMAND [arguments] [section.key=value ...]\n\n"
                 "Trains generative image models from a YAML config, and samples from them.\n\n");
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %s %-*s %s\n", commands[i]->name, 24 - (int)strlen(commands[i]->name),
                command_operands(commands[i]).text, commands[i]->summary);
    fprintf(out, "  help COMMAND              Show a command's flags.\n"
                 "  help config               List every key of a config.\n"
                 "  --version                 Show the version, the commit and the backends.\n\n"
                 "Exit status: 0 done; 2 bad arguments, config or input; 1 any other failure; 75 stopped early with a\n"
                 "checkpoint saved.\n");
    const char *configs = build_configs(arena);
    if (configs)
        fprintf(out, "\nExample configs are in %s\n", configs);
}

/* NULL, with the error set, if there is none. `other` is one more word that would have been right. */
static const Command *find_command(Arena *arena, const char *name, const char *other, Error *error)
{
    NameList names = {0};
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (text_equal(commands[i]->name, name))
            return commands[i];
        LIST_PUSH(arena, names, commands[i]->name);
    }
    LIST_PUSH(arena, names, other);
    error_input(error, "unknown command '%s'; %s", name, suggest_among(arena, name, names.items, names.count));
    return NULL;
}

static bool is_help(const char *word)
{
    return text_equal(word, "help") || text_equal(word, "--help") || text_equal(word, "-h");
}

static bool print_help(Arena *arena, const char *topic, Error *error)
{
    if (!topic || is_help(topic)) {
        print_overview(stdout, arena);
    } else if (text_equal(topic, "config")) {
        printf(
            "Every key of a config, with its default. 'base: other.yaml' at the top of a file starts from that one.\n"
            "On the command line, section.key=value overrides a key.\n");
        config_document(stdout, settings_sections);
    } else {
        const Command *command = find_command(arena, topic, "config", error);
        if (!command)
            return false;
        command_print_help(command, stdout);
    }
    return true;
}

static bool asks_about_ftrain(char *const *arguments)
{
    bool asks = *arguments && (is_help(*arguments) || text_equal(*arguments, "--version"));
    for (; *arguments; arguments++)
        asks |= text_equal(*arguments, "--help") || text_equal(*arguments, "-h");
    return asks;
}

/* It starts no MPI, so it works whatever a launcher has left in the environment. */
static int answer(char *const *arguments)
{
    if (launcher_find().task > 0)
        return 0;
    Arena arena = {0};
    Error error;
    const bool is_version = text_equal(arguments[0], "--version");
    if (is_version)
        build_print(stdout);
    const bool done =
        (is_version || print_help(&arena, arguments[is_help(arguments[0])], &error)) && process_flush(&error);
    if (!done)
        note("ftrain: %s\n", error.message);
    arena_free(&arena);
    return done ? 0 : (int)error.fault;
}

static bool dispatch(Invocation *call, Arena *arena, World *world, char *const *arguments, Error *error)
{
    if (!arguments[0]) {
        if (world_is_root(world))
            print_overview(stderr, arena);
        return error_input(error, "no command was given");
    }
    if (!agree_on_program(world, build_version, arguments[0], error))
        return false;
    const Command *command = find_command(arena, arguments[0], "help", error);
    if (!command || !invocation_parse(call, arena, command, arguments + 1, error))
        return false;
    call->world = world;
    return command->run(call, error);
}

int main(int argc, char **argv)
{
    char *const *arguments = argv + (argc > 0);
    process_prepare();
    if (asks_about_ftrain(arguments))
        return answer(arguments);
    /* Starting MPI can take minutes, and a scheduler's warning may come in any of them. */
    if (*arguments && text_equal(*arguments, train_command.name))
        stop_listen();
    Arena arena = {0};
    Invocation call = {0};
    Error error;
    World *world = NULL;
    const bool done =
        world_open(&world, &error) && dispatch(&call, &arena, world, arguments, &error) && process_flush(&error);
    arena_free(&arena);
    if (!done) {
        world_fail(world, &error);
        return (int)error.fault;
    }
    world_close(world);
    return call.stopped_early ? FAULT_STOPPED : 0;
}

/* Parses a command's arguments, and prints its help. */
#include "cmd/common/command.h"

#include "cmd/common/settings.h"

#include <string.h>

static bool refuse_flag(Arena *arena, const Command *command, const char *name, Error *error)
{
    if (strchr(name, '.'))
        return error_input(error, "unknown flag %s; an override has no dashes: %s=VALUE", name,
                           name + strspn(name, "-"));
    NameList names = {0};
    for (const Flag *flag = command->flags; flag->name; flag++)
        LIST_PUSH(arena, names, flag->name);
    const char *nearest = text_nearest(name, names.items, names.count);
    if (nearest)
        return error_input(error, "unknown flag %s; did you mean %s?", name, nearest);
    return error_input(error, "%s has no flag %s; see 'ftrain %s --help'", command->name, name, command->name);
}

static bool takes_empty(const Flag *flag)
{
    return flag->key && !text_starts_with(flag->key, "model.") && settings_option(flag->key)->may_be_empty;
}

static const Tree *values_so_far(const Invocation *call, const char *name)
{
    Tree *list = ARENA_NEW(call->arena, Tree, 1);
    list->kind = TREE_LIST;
    for (int64_t i = 0; i < call->flags.count; i++)
        if (text_equal(call->flags.items[i].name, name))
            LIST_PUSH(call->arena, list->branches,
                      (Branch){.origin.source = name, .value = tree_scalar(call->arena, call->flags.items[i].value)});
    return list;
}

/* Takes the flag at `*next`, and moves on to its value if that is the following argument. */
static bool parse_flag(Invocation *call, const Command *command, char *const **next, Error *error)
{
    char *value = text_copy(call->arena, **next);
    const char *name = strsep(&value, "=");
    const Flag *flag = command->flags;
    while (flag->name && !text_equal(flag->name, name))
        flag++;
    if (!flag->name)
        return refuse_flag(call->arena, command, name, error);
    if (!flag->value && value)
        return error_input(error, "%s takes no value; write it alone", name);
    /* One dash may start a value, as in `--attrs -Male`. Two start the next flag. */
    if (flag->value && !value && (*next)[1] && !text_starts_with((*next)[1], "--"))
        value = *++*next;
    if (flag->value && (!value || (!*value && !takes_empty(flag))))
        return error_input(error, "%s needs a value: %s %s", name, name, flag->value);
    if (!flag->key || flag->repeats)
        LIST_PUSH(call->arena, call->flags, (GivenFlag){name, value ? value : ""});
    if (flag->key) {
        const Tree *given =
            flag->repeats ? values_so_far(call, name) : tree_scalar(call->arena, value ? value : flag->implies);
        LIST_PUSH(call->arena, call->overrides, layer_of(call->arena, flag->key, given, (Origin){.source = name}));
    }
    return true;
}

static bool takes_many(const Command *command)
{
    return text_ends_with(command->operand, "...");
}

/* Sweeps give their folders names such as lr=0.1, so an "=" does not settle it. */
static bool is_override(const Invocation *call, const Command *command, const char *argument)
{
    const bool is_operand = (!call->operand || takes_many(command) || (command->output && !call->output)) &&
                            (path_is_file(argument) || path_is_folder(argument));
    return argument[strcspn(argument, "=/")] == '=' && !is_operand;
}

static bool parse_word(Invocation *call, const Command *command, const char *argument, Error *error)
{
    if (is_override(call, command, argument)) {
        const Tree *layer = NULL;
        if (!layer_parse(&layer, call->arena, argument, error))
            return false;
        LIST_PUSH(call->arena, call->overrides, layer);
        return true;
    }
    if (!*command->operand)
        return error_input(error, "unexpected argument '%s': %s takes only flags, and overrides as section.key=value",
                           argument, command->name);
    if (call->operand && command->output && !call->output) {
        call->output = path_expand(call->arena, argument);
        return true;
    }
    if (call->operand && !takes_many(command))
        return error_input(error,
                           "unexpected argument '%s': %s takes one %s, and an override is section.key=value without "
                           "spaces, or in quotes",
                           argument, command->name, command_operands(command).text);
    const char *path = path_expand(call->arena, argument);
    path_refresh(path);
    LIST_PUSH(call->arena, call->operands, path);
    call->operand = call->operands.items[0];
    return true;
}

bool invocation_parse(Invocation *out, Arena *arena, const Command *command, char *const *arguments, Error *error)
{
    *out = (Invocation){.arena = arena, .command = command};
    for (char *const *next = arguments; *next; next++)
        if (!(**next == '-' ? parse_flag(out, command, &next, error) : parse_word(out, command, *next, error)))
            return false;
    if (out->operand && command->output && *command->output != '[' && !out->output)
        return error_input(error, "%s needs %s, the file to write, after %s; see 'ftrain %s --help'", command->name,
                           command->output, command->operand, command->name);
    return !*command->operand || (out->operand && *out->operand) ||
           error_input(error, "%s needs a %.*s; see 'ftrain %s --help'", command->name,
                       (int)strcspn(command->operand, "."), command->operand, command->name);
}

const char *invocation_flag(const Invocation *call, const char *name)
{
    for (int64_t i = call->flags.count - 1; i >= 0; i--)
        if (text_equal(call->flags.items[i].name, name))
            return call->flags.items[i].value;
    return NULL;
}

bool invocation_sets(const Invocation *call, const char *section, const char *key)
{
    for (int64_t i = 0; i < call->overrides.count; i++) {
        const Branch *given = tree_find(call->overrides.items[i], section);
        if (given && tree_find(given->value, key))
            return true;
    }
    return false;
}

bool invocation_overrides(const Invocation *call, const char *name)
{
    const size_t dot = strcspn(name, ".");
    return invocation_sets(call, text_format(call->arena, "%.*s", (int)dot, name), name + dot + 1);
}

Invocation invocation_quiet(const Invocation *call)
{
    Invocation quiet = *call;
    quiet.command = NULL;
    return quiet;
}

Label command_operands(const Command *command)
{
    Label label;
    snprintf(label.text, sizeof label.text, "%s%s%s", command->operand, command->output ? " " : "",
             command->output ? command->output : "");
    return label;
}

void command_print_help(const Command *command, FILE *out)
{
    Arena arena = {0};
    fprintf(out, "usage: ftrain %s%s%s [flags] [section.key=value ...]\n\n%s\n%s\n\n", command->name,
            *command->operand ? " " : "", command_operands(command).text, command->summary, command->details);
    for (const Flag *flag = command->flags; flag->name; flag++)
        fprintf(out, "  %-19s %s\n", text_format(&arena, "%s %s", flag->name, flag->value ? flag->value : ""),
                flag->help ? flag->help : settings_option(flag->key)->help);
    fprintf(out, "\nAn override's value is YAML, and the last one wins. 'ftrain help config' lists every key.\n");
    arena_free(&arena);
}

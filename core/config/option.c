/* Reads, prints and describes a value of each type of option. */
#include "core/config/option.h"

#include "core/base/integer.h"
#include "core/config/number.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* Every LIST has this layout. */
typedef LIST(char) AnyList;

/* A value on its way into a field. */
typedef struct {
    Arena *arena;
    Error *error;
    const Option *option;
    Branch given; /* its key is the full name: "optim.groups[0].lr" */
} Reading;

const char *suggest_among(Arena *arena, const char *word, const char *const *names, int64_t count)
{
    const char *nearest = text_nearest(word, names, count);
    return nearest ? text_format(arena, "did you mean '%s'?", nearest)
                   : text_format(arena, "use %s", text_join(arena, names, count, " or "));
}

const Option *options_find(const Option *options, const char *key)
{
    for (; options->key; options++)
        if (text_equal(options->key, key))
            return options;
    return NULL;
}

static NameList options_keys(Arena *arena, const Option *options)
{
    NameList keys = {0};
    for (; options->key; options++)
        LIST_PUSH(arena, keys, options->key);
    return keys;
}

static int64_t choice_count(const Option *option)
{
    int64_t count = 0;
    while (option->choices[count])
        count++;
    return count;
}

static const char *describe_number(Arena *arena, const Option *option)
{
    const char *low = text_format(arena, option->above_min ? "above %.15g" : "from %.15g", option->min);
    const char *up_to = option->below_max ? "and below" : option->above_min ? "and up to" : "to";
    const char *high = option->max         ? text_format(arena, " %s %.15g", up_to, option->max)
                       : option->above_min ? ""
                                           : " up";
    return text_format(arena, "a %snumber %s%s%s%s", option->type == TYPE_INT ? "whole " : "", low, high,
                       option->automatic ? ", or " : "", option->automatic ? option->automatic : "");
}

const char *option_expects(Arena *arena, const Option *option)
{
    switch (option->type) {
    case TYPE_INT:
    case TYPE_REAL: return describe_number(arena, option);
    case TYPE_BOOL: return "true or false";
    case TYPE_TEXT: return "text";
    case TYPE_PATH: return "a path";
    case TYPE_CHOICE: return text_join(arena, option->choices, choice_count(option), " or ");
    case TYPE_SHAPE: return "a size such as 32 or [48, 32]";
    case TYPE_INTERVAL: return "a number of steps, or a duration such as 90m or 4h";
    case TYPE_DURATION: return "a duration such as 90m or 4h, or 0";
    case TYPE_LIST:
        return text_format(arena, "a list%s, each %s",
                           option->length ? text_format(arena, " of %" PRId64, option->length) : "",
                           option_expects(arena, option->inner));
    default: {
        const NameList keys = options_keys(arena, option->inner);
        return text_format(arena, "a map of %s", text_join(arena, keys.items, keys.count, " and "));
    }
    }
}

/* For a number that is written as some countries or programs write it, or text that YAML takes for more. */
static const char *remedy_for(const Reading *reading)
{
    const Tree *value = reading->given.value;
    const OptionType type = reading->option->type;
    const char *text = value->kind == TREE_SCALAR ? value->text : "";
    if (type == TYPE_TEXT && (value->kind == TREE_MAP || value->kind == TREE_LIST))
        return "; put it in quotes that reach ftrain, as in '\"a: {b}\"'";
    if (type != TYPE_INT && type != TYPE_REAL && type != TYPE_INTERVAL)
        return "";
    if (strstr(text, "${"))
        return "; variables and references are not filled in, so give it as an override";
    if (!isdigit((unsigned char)*text))
        return "";
    if (strchr(text, '%'))
        return "; write a share, such as 0.1 for 10%";
    const bool is_grouped = fnmatch("*[0-9][,.' ][0-9][0-9][0-9]", text, 0) == 0 &&
                            (type != TYPE_REAL || strchr(text, '.') != strrchr(text, '.'));
    return is_grouped || strchr(text, ',') || strstr(text, "\u00A0") || strstr(text, "\u202F")
               ? "; write a point before decimals, and nothing or _ between thousands"
               : "";
}

static bool refuse(const Reading *reading)
{
    Arena *arena = reading->arena;
    return error_input(reading->error, "%s: %s must be %s, not %s%s", origin_text(arena, reading->given.origin),
                       reading->given.key, option_expects(arena, reading->option),
                       tree_describe(arena, reading->given.value), remedy_for(reading));
}

static bool in_range(const Option *option, double number)
{
    return (option->above_min ? number > option->min : number >= option->min) &&
           (option->max == 0 || (option->below_max ? number < option->max : number <= option->max));
}

static bool may_be_null(const Option *option)
{
    return option->rival || (option->fallback && text_equal(option->fallback, "null"));
}

/* The scalar readers get NULL for null, and return false for text that they cannot take. */

static bool is_automatic(const Option *option, const char *text)
{
    return text && option->automatic && strcasecmp(text, option->automatic) == 0;
}

static bool read_int(int64_t *field, const Option *option, const char *text)
{
    *field = text ? OPTION_AUTO : OPTION_UNSET;
    return !text || is_automatic(option, text) || (number_parse_whole(field, text) && in_range(option, (double)*field));
}

static bool read_real(double *field, const Option *option, const char *text)
{
    *field = text ? OPTION_AUTO : OPTION_UNSET;
    return !text || is_automatic(option, text) || (number_parse_real(field, text) && in_range(option, *field));
}

static bool read_bool(bool *field, const char *text)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; text && i < COUNT_OF(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *field = i % 2;
            return true;
        }
    }
    return false;
}

static bool read_interval(Interval *field, const char *text)
{
    *field = (Interval){0};
    if (text && number_parse_whole(&field->steps, text))
        return field->steps >= 0;
    field->steps = 0;
    return text && number_parse_duration(&field->seconds, text);
}

static bool read_duration(double *field, const char *text)
{
    Interval interval;
    const bool read = read_interval(&interval, text) && interval.steps == 0;
    *field = interval.seconds;
    return read;
}

static bool read_choice(unsigned *field, const Reading *reading, const char *text)
{
    const Option *option = reading->option;
    for (*field = 0; text && option->choices[*field]; ++*field)
        if (strcasecmp(text, option->choices[*field]) == 0)
            return true;
    refuse(reading);
    const char *nearest = text ? text_nearest(text, option->choices, choice_count(option)) : NULL;
    return nearest && error_input(reading->error, "%s; did you mean '%s'?", reading->error->message, nearest);
}

/* Always true. */
static bool warn_of_point(const Reading *reading, const char *text)
{
    if (text && *text != '0' && fnmatch("*[0-9].000", text, 0) == 0)
        warning("%s: %s is '%s', which is read as %.*s; if the point is between thousands, leave it out",
                origin_text(reading->arena, reading->given.origin), reading->given.key, text, (int)strcspn(text, "."),
                text);
    return true;
}

/* Fills in ${NAME} and $NAME from the environment, unless a file or folder has that very name. */
static const char *read_path(const Reading *reading, const char *text)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
    Arena *arena = reading->arena;
    const char *path = path_expand(arena, text);
    for (size_t at = 0; path[at += strcspn(path + at, "$")];) {
        const char *start = path + at + 1 + (path[at + 1] == '{');
        const bool braced = start[-1] == '{' && strchr(start, '}');
        const int length = (int)(braced ? strcspn(start, "}") : strspn(start, letters));
        const char *name = text_format(arena, "%.*s", length, start), *value = getenv(name),
                   *rest = start + length + braced;
        if (length == 0 || path_exists(text_format(arena, "%.*s", (int)(rest + strcspn(rest, "/") - path), path))) {
            at++;
        } else if (!value || !*value) {
            warning("%s: %s is taken as it is written, since the environment has no variable %s",
                    origin_text(arena, reading->given.origin), reading->given.key, name);
            at++;
        } else {
            path = text_format(arena, "%.*s%s%s", (int)at, path, value, rest);
            at += strlen(value);
        }
    }
    return path;
}

static bool read_scalar(void *field, const Reading *reading)
{
    const Option *option = reading->option;
    const Tree *tree = reading->given.value;
    const char *text = tree->kind == TREE_SCALAR ? tree->text : NULL;
    if (text ? !*text && !option->may_be_empty : tree->kind != TREE_NULL || !may_be_null(option))
        return refuse(reading);
    switch (option->type) {
    case TYPE_INT: return read_int(field, option, text) ? warn_of_point(reading, text) : refuse(reading);
    case TYPE_REAL: return read_real(field, option, text) || refuse(reading);
    case TYPE_BOOL: return read_bool(field, text) || refuse(reading);
    case TYPE_INTERVAL: return read_interval(field, text) ? warn_of_point(reading, text) : refuse(reading);
    case TYPE_DURATION: return read_duration(field, text) || refuse(reading);
    case TYPE_CHOICE: return read_choice(field, reading, text);
    default: *(const char **)field = text && option->type == TYPE_PATH ? read_path(reading, text) : text;
    }
    return true;
}

static int64_t item_count(const Tree *tree)
{
    return tree->kind == TREE_LIST ? tree->branches.count : tree->kind != TREE_NULL;
}

static Branch item_at(Branch list, int64_t index)
{
    return list.value->kind == TREE_LIST ? list.value->branches.items[index] : list;
}

static bool read_shape(Shape *field, const Reading *reading)
{
    const Option extent = {.type = TYPE_INT, .min = 1, .max = reading->option->max};
    *field = (Shape){.rank = item_count(reading->given.value)};
    if (field->rank > SHAPE_MAX_RANK || (field->rank == 0 && !may_be_null(reading->option)))
        return refuse(reading);
    for (int64_t axis = 0; axis < field->rank; axis++) {
        Reading item = {reading->arena, reading->error, &extent, item_at(reading->given, axis)};
        item.given.key = reading->given.key;
        if (!read_scalar(&field->dim[axis], &item))
            return false;
    }
    return true;
}

static bool read_field(void *field, const Reading *reading);

/* A list of a fixed length may be typed as one word, as a flag gives it: 0.1,0.7 or [0.1, 0.7]. */
static Branch split_at_commas(Arena *arena, Branch given)
{
    Tree *list = ARENA_NEW(arena, Tree, 1);
    list->kind = TREE_LIST;
    char *rest = text_copy(arena, given.value->text);
    for (char *word; (word = strsep(&rest, "[], "));)
        if (*word)
            LIST_PUSH(arena, list->branches, (Branch){.value = tree_scalar(arena, word), .origin = given.origin});
    given.value = list;
    return given;
}

static bool read_list(void *field, const Reading *reading)
{
    const Option *option = reading->option;
    const Branch given = option->length > 1 && reading->given.value->kind == TREE_SCALAR
                             ? split_at_commas(reading->arena, reading->given)
                             : reading->given;
    const int64_t count = item_count(given.value);
    if (option->length && count != option->length)
        return error_input(reading->error, "%s: %s must be %s, but has %" PRId64 "%s",
                           origin_text(reading->arena, reading->given.origin), reading->given.key,
                           option_expects(reading->arena, option), count,
                           reading->given.value->kind == TREE_SCALAR ? "; put a comma between them" : "");
    const AnyList list = {arena_alloc(reading->arena, (size_t)count, option->item_size), count, count};
    memcpy(field, &list, sizeof list);
    for (int64_t i = 0; i < count; i++) {
        Reading item = {reading->arena, reading->error, option->inner, item_at(given, i)};
        item.given.key = text_format(reading->arena, "%s[%" PRId64 "]", reading->given.key, i);
        if (!read_field(list.items + (size_t)i * option->item_size, &item))
            return false;
    }
    return true;
}

static bool read_field(void *field, const Reading *reading)
{
    switch (reading->option->type) {
    case TYPE_SHAPE: return read_shape(field, reading);
    case TYPE_LIST: return read_list(field, reading);
    case TYPE_MAP:
        return (may_be_null(reading->option) && reading->given.value->kind == TREE_NULL) ||
               options_read(field, reading->option->inner, reading->given, reading->arena, reading->error);
    default: return read_scalar(field, reading);
    }
}

static bool check_keys(const Option *options, Branch map, Arena *arena, Error *error)
{
    if (!map.value || map.value->kind == TREE_NULL)
        return true;
    if (map.value->kind != TREE_MAP)
        return refuse(&(Reading){arena, error, &(Option){.type = TYPE_MAP, .inner = options}, map});
    const NameList keys = options_keys(arena, options);
    for (int64_t i = 0; i < map.value->branches.count; i++) {
        const Branch *given = &map.value->branches.items[i];
        if (options_find(options, given->key))
            continue;
        const char *remedy =
            strchr(given->key, ':') || strchr(given->key, '=') ? "write 'key: value', with a space after the colon"
            : isdigit((unsigned char)*given->key) && given->value->kind == TREE_NULL
                ? "a comma ends a value here, so write a point before decimals, and nothing or _ between thousands"
                : suggest_among(arena, given->key, keys.items, keys.count);
        return error_input(error, "%s: unknown key '%s.%s'; %s", origin_text(arena, given->origin), map.key, given->key,
                           remedy);
    }
    return true;
}

static const Branch *find_set(const Tree *map, const char *key)
{
    const Branch *found = key ? tree_find(map, key) : NULL;
    return found && found->value->kind != TREE_NULL ? found : NULL;
}

static bool read_option(void *values, const Option *option, Branch map, Arena *arena, Error *error)
{
    const char *name = text_format(arena, "%s.%s", map.key, option->key);
    const Branch *rival = find_set(map.value, option->rival);
    const Branch *given = option->rival ? find_set(map.value, option->key) : tree_find(map.value, option->key);
    if (given && rival)
        return error_input(error, "%s: %s and %s.%s are both given; keep one of the two",
                           origin_text(arena, given->origin), name, map.key, option->rival);
    if (!given && !option->fallback)
        return error_input(error, "%s: %s is missing; give %s", origin_text(arena, map.origin), name,
                           option_expects(arena, option));
    Reading reading = {arena, error, option, given ? *given : (Branch){.origin = {.source = "the default"}}};
    reading.given.key = name;
    return (given || tree_parse(&reading.given.value, arena, rival ? "null" : option->fallback, name, error)) &&
           read_field((char *)values + option->offset, &reading);
}

bool options_read(void *values, const Option *options, Branch map, Arena *arena, Error *error)
{
    if (!check_keys(options, map, arena, error))
        return false;
    for (const Option *option = options; option->key; option++)
        if (!read_option(values, option, map, arena, error))
            return false;
    return true;
}

static const char *list_text(Arena *arena, const Option *option, const void *field)
{
    AnyList list;
    memcpy(&list, field, sizeof list);
    NameList items = {0};
    for (int64_t i = 0; i < list.count; i++)
        LIST_PUSH(arena, items, option_text(arena, option->inner, list.items + (size_t)i * option->item_size));
    return text_format(arena, "[%s]", text_join(arena, items.items, items.count, ", "));
}

static const char *map_text(Arena *arena, const Option *options, const void *values)
{
    NameList pairs = {0};
    for (const Option *option = options; option->key; option++) {
        const char *text = option_text(arena, option, values);
        if (!text_equal(text, "null"))
            LIST_PUSH(arena, pairs, text_format(arena, "%s: %s", option->key, text));
    }
    return text_format(arena, "{%s}", text_join(arena, pairs.items, pairs.count, ", "));
}

static const char *number_option_text(Arena *arena, const Option *option, const void *field)
{
    const double number = option->type == TYPE_INT ? (double)*(const int64_t *)field : *(const double *)field;
    if (number == OPTION_AUTO && option->automatic)
        return option->automatic;
    if (number == OPTION_UNSET && may_be_null(option))
        return "null";
    return option->type == TYPE_INT ? text_format(arena, "%" PRId64, *(const int64_t *)field)
                                    : text_copy(arena, number_text(number).text);
}

static const char *shape_option_text(Arena *arena, Shape shape)
{
    if (shape.rank == 0)
        return "null";
    return shape.rank == 1 ? text_format(arena, "%" PRId64, shape.dim[0]) : text_copy(arena, shape_text(shape).text);
}

static const char *interval_text(Arena *arena, Interval interval)
{
    return interval.seconds > 0 ? text_copy(arena, number_duration_text(interval.seconds).text)
                                : text_format(arena, "%" PRId64, interval.steps);
}

const char *option_text(Arena *arena, const Option *option, const void *values)
{
    const void *field = (const char *)values + option->offset;
    switch (option->type) {
    case TYPE_INT:
    case TYPE_REAL: return number_option_text(arena, option, field);
    case TYPE_BOOL: return *(const bool *)field ? "true" : "false";
    case TYPE_CHOICE: return option->choices[*(const unsigned *)field];
    case TYPE_SHAPE: return shape_option_text(arena, *(const Shape *)field);
    case TYPE_INTERVAL: return interval_text(arena, *(const Interval *)field);
    case TYPE_DURATION: return interval_text(arena, (Interval){.seconds = *(const double *)field});
    case TYPE_LIST: return list_text(arena, option, field);
    case TYPE_MAP:
        return may_be_null(option) && text_equal(option_text(arena, option->inner, field), "null")
                   ? "null"
                   : map_text(arena, option->inner, field);
    default: return *(const char *const *)field ? tree_quote(arena, *(const char *const *)field) : "null";
    }
}

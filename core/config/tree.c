/* Builds trees from libyaml's events, and explains what it refuses. */
#include "core/config/tree.h"

#include "core/base/escape.h"
#include "core/base/file.h"
#include "core/base/integer.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <yaml.h>

/* Far beyond any config. An alias counts as all that it stands for, so a few lines cannot expand into millions.
 * For the same reason, long text counts as several values. */
enum { MAX_FILE_BYTES = 1 << 20, MAX_DEPTH = 32, MAX_VALUES = 5000, BYTES_PER_VALUE = 256 };

typedef struct {
    const char *name;
    const Tree *tree;
    int64_t values;
} Anchor;

typedef struct {
    Arena *arena;
    Error *error;
    const char *source;
    bool has_lines;
    Mapping input;
    yaml_parser_t parser;
    yaml_event_t event; /* the one being looked at */
    LIST(Anchor) anchors;
    int64_t values;
} Parser;

const char *origin_text(Arena *arena, Origin origin)
{
    return origin.line ? text_format(arena, "%s:%" PRId64, origin.source, origin.line) : origin.source;
}

static Origin origin_at(const Parser *parser, size_t line_index)
{
    return (Origin){parser->source, parser->has_lines ? (int64_t)line_index + 1 : 0};
}

static const char *here(const Parser *parser)
{
    return origin_text(parser->arena, origin_at(parser, parser->event.start_mark.line));
}

/* The text of a line, as far as it is in UTF-8. */
static const char *line_text(const Parser *parser, size_t line_index)
{
    const char *next = (const char *)parser->input.bytes, *end = next + parser->input.size;
    for (; line_index > 0 && next < end; next++)
        line_index -= *next == '\n';
    const char *newline = memchr(next, '\n', (size_t)(end - next));
    return text_format(parser->arena, "%.*s", (int)int_min((newline ? newline : end) - next, 4096), next);
}

static bool fail_encoding(const Parser *parser)
{
    size_t line_index = 0;
    for (int64_t i = 0; i < int_min((int64_t)parser->parser.problem_offset, parser->input.size); i++)
        line_index += parser->input.bytes[i] == '\n';
    return error_input(parser->error, "%s: this is not UTF-8 text (%s); save the YAML as UTF-8",
                       origin_text(parser->arena, origin_at(parser, line_index)), parser->parser.problem);
}

/* It looks like a space but is a letter to YAML, so the parser may stumble only on the next line. */
static bool has_no_break_space(const Parser *parser, size_t line_index)
{
    return strstr(line_text(parser, line_index), "\u00A0") ||
           (line_index > 0 && strstr(line_text(parser, line_index - 1), "\u00A0"));
}

static const char *syntax_remedy(const Parser *parser)
{
    const yaml_parser_t *yaml = &parser->parser;
    const char *line = line_text(parser, yaml->problem_mark.line), *context = yaml->context ? yaml->context : "";
    if (line[strspn(line, " ")] == '\t')
        return "indent with spaces, not tabs";
    if (text_starts_with(line, "```"))
        return "remove the lines of backticks, which are Markdown";
    if (has_no_break_space(parser, yaml->problem_mark.line))
        return "this line or the one before has a no-break space, as text copied from a page may; type a plain one";
    if (strstr(context, "alias"))
        return "put quotes round text that starts with *";
    if (strstr(yaml->problem, "escape") || strstr(yaml->problem, "hexdecimal"))
        return "put single quotes round text with a backslash";
    if (strstr(context, "flow") || strstr(context, "quoted"))
        return "check that brackets and quotes are closed";
    return "check the indentation, and that a space follows each colon";
}

static bool fail_syntax(const Parser *parser)
{
    const yaml_parser_t *yaml = &parser->parser;
    if (!yaml->problem)
        return error_system(parser->error, "out of memory while reading %s", parser->source);
    if (yaml->error == YAML_READER_ERROR)
        return fail_encoding(parser);
    const char *since =
        parser->has_lines && yaml->context && yaml->context_mark.line != yaml->problem_mark.line
            ? text_format(parser->arena, " %s from line %zu", yaml->context, yaml->context_mark.line + 1)
            : "";
    return error_input(parser->error, "%s: bad YAML: %s%s; %s",
                       origin_text(parser->arena, origin_at(parser, yaml->problem_mark.line)), yaml->problem, since,
                       syntax_remedy(parser));
}

static bool advance(Parser *parser)
{
    yaml_event_delete(&parser->event);
    return yaml_parser_parse(&parser->parser, &parser->event) || fail_syntax(parser);
}

static bool spells_null(const char *text)
{
    return !*text || text_equal(text, "~") || strcasecmp(text, "null") == 0;
}

static const Anchor *find_anchor(const Parser *parser, const char *name)
{
    /* A name may be used again, and then means the later value. */
    for (int64_t i = parser->anchors.count - 1; i >= 0; i--)
        if (text_equal(parser->anchors.items[i].name, name))
            return &parser->anchors.items[i];
    return NULL;
}

/* Adds those keys of a map, or of each in a list of maps, that `map` lacks. */
static bool merge_into(Parser *parser, Tree *map, const Branch *merge)
{
    const bool several = merge->value->kind == TREE_LIST;
    for (int64_t i = 0; i < (several ? merge->value->branches.count : 1); i++) {
        const Tree *other = several ? merge->value->branches.items[i].value : merge->value;
        if (other->kind != TREE_MAP)
            return error_input(parser->error, "%s: '<<' takes a map, such as *name, not %s",
                               origin_text(parser->arena, merge->origin), tree_describe(parser->arena, other));
        for (int64_t j = 0; j < other->branches.count; j++)
            if (!tree_find(map, other->branches.items[j].key))
                LIST_PUSH(parser->arena, map->branches, other->branches.items[j]);
    }
    return true;
}

static bool apply_merge_key(Parser *parser, Tree *map)
{
    const Branch *found = tree_find(map, "<<");
    if (!found)
        return true;
    const Branch merge = *found;
    const int64_t index = found - map->branches.items;
    map->branches.count--;
    memmove(&map->branches.items[index], found + 1, (size_t)(map->branches.count - index) * sizeof *found);
    return merge_into(parser, map, &merge);
}

static bool read_key(Parser *parser, const Tree *map, Branch *branch)
{
    if (parser->event.type != YAML_SCALAR_EVENT)
        return error_input(parser->error, "%s: a key must be a plain word", here(parser));
    branch->key = text_copy(parser->arena, (const char *)parser->event.data.scalar.value);
    const Branch *first = tree_find(map, branch->key);
    if (first && parser->has_lines)
        return error_input(parser->error, "%s: key '%s' is repeated from line %" PRId64 "; keep one of the two",
                           here(parser), branch->key, first->origin.line);
    if (first)
        return error_input(parser->error, "%s: key '%s' is repeated; keep one of the two", here(parser), branch->key);
    return advance(parser);
}

static bool read_value(Parser *parser, const Tree **out, int depth);

static bool read_branches(Parser *parser, Tree *tree, int depth)
{
    if (depth == MAX_DEPTH)
        return error_input(parser->error, "%s: lists and maps are nested more than %d deep", here(parser), MAX_DEPTH);
    while (advance(parser)) {
        if (parser->event.type == YAML_MAPPING_END_EVENT || parser->event.type == YAML_SEQUENCE_END_EVENT)
            return apply_merge_key(parser, tree);
        Branch branch = {.origin = origin_at(parser, parser->event.start_mark.line)};
        if ((tree->kind == TREE_MAP && !read_key(parser, tree, &branch)) ||
            !read_value(parser, &branch.value, depth + 1))
            return false;
        LIST_PUSH(parser->arena, tree->branches, branch);
    }
    return false;
}

static bool read_alias(Parser *parser, const Tree **out)
{
    const char *name = (const char *)parser->event.data.alias.anchor;
    const Anchor *anchor = find_anchor(parser, name);
    if (!anchor)
        return error_input(parser->error, "%s: no anchor &%s comes before *%s; if it is text, put quotes round it",
                           here(parser), name, name);
    *out = anchor->tree;
    parser->values += anchor->values;
    return true;
}

static bool read_written(Parser *parser, const Tree **out, int depth)
{
    const yaml_event_t *event = &parser->event;
    Tree *tree = ARENA_NEW(parser->arena, Tree, 1);
    const yaml_char_t *name = NULL;
    if (event->type == YAML_SCALAR_EVENT) {
        tree->text = text_copy(parser->arena, (const char *)event->data.scalar.value);
        const bool plain = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
        tree->kind = plain && spells_null(tree->text) ? TREE_NULL : TREE_SCALAR;
        name = event->data.scalar.anchor;
    } else {
        tree->kind = event->type == YAML_MAPPING_START_EVENT ? TREE_MAP : TREE_LIST;
        name = tree->kind == TREE_MAP ? event->data.mapping_start.anchor : event->data.sequence_start.anchor;
    }
    Anchor anchor = {name ? text_copy(parser->arena, (const char *)name) : NULL, tree, -parser->values++};
    parser->values += tree->text ? (int64_t)strlen(tree->text) / BYTES_PER_VALUE : 0;
    if (!tree->text && !read_branches(parser, tree, depth))
        return false;
    /* An anchor is known only once its value is complete, so no tree can hold itself. */
    anchor.values += parser->values;
    if (anchor.name)
        LIST_PUSH(parser->arena, parser->anchors, anchor);
    *out = tree;
    return true;
}

/* Reads the value that starts with the current event, and stops at its last. */
static bool read_value(Parser *parser, const Tree **out, int depth)
{
    if (!(parser->event.type == YAML_ALIAS_EVENT ? read_alias(parser, out) : read_written(parser, out, depth)))
        return false;
    return parser->values <= MAX_VALUES ||
           error_input(parser->error, "%s: more than %d values, with aliases written out, is too many for a config",
                       here(parser), MAX_VALUES);
}

/* Empty documents, such as the one after a closing "---", do not count. */
static bool read_documents(Parser *parser, const Tree **out)
{
    *out = ARENA_NEW(parser->arena, Tree, 1);
    while (advance(parser)) {
        if (parser->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        const char *start = here(parser);
        const Tree *document = *out;
        if (!advance(parser) || !read_value(parser, &document, 0))
            return false;
        if (document->kind != TREE_NULL && (*out)->kind != TREE_NULL)
            return error_input(parser->error, "%s: a second YAML document starts here; remove the '---'", start);
        if (document->kind != TREE_NULL)
            *out = document;
    }
    return false;
}

static bool parse(Parser *parser, const Tree **out)
{
    if (parser->input.size > MAX_FILE_BYTES)
        return error_input(parser->error, "%s is larger than %s, so it is no config; name a YAML file", parser->source,
                           text_bytes(MAX_FILE_BYTES).text);
    if (!yaml_parser_initialize(&parser->parser))
        return fail_syntax(parser);
    yaml_parser_set_input_string(&parser->parser, parser->input.bytes, (size_t)parser->input.size);
    const bool parsed = read_documents(parser, out);
    yaml_event_delete(&parser->event);
    yaml_parser_delete(&parser->parser);
    return parsed;
}

bool tree_load(const Tree **out, Arena *arena, const char *path, Error *error)
{
    Parser parser = {.arena = arena, .error = error, .source = text_copy(arena, path), .has_lines = true};
    if (!file_map(&parser.input, path, error))
        return false;
    /* No bytes at all is what a failed copy or save leaves, and must not pass for asking for the defaults. */
    const bool loaded = parser.input.size > 0
                            ? parse(&parser, out)
                            : error_input(error, "%s is empty; restore it, or write {} in it for the defaults", path);
    file_unmap(&parser.input);
    return loaded;
}

bool tree_parse(const Tree **out, Arena *arena, const char *yaml, const char *source, Error *error)
{
    const Mapping input = {(const uint8_t *)yaml, (int64_t)strlen(yaml)};
    return parse(&(Parser){.arena = arena, .error = error, .source = source, .input = input}, out);
}

const Tree *tree_scalar(Arena *arena, const char *text)
{
    return arena_copy(arena, &(Tree){.kind = TREE_SCALAR, .text = text_copy(arena, text)}, sizeof(Tree));
}

const Tree *tree_pair(Arena *arena, Branch branch)
{
    Tree *map = ARENA_NEW(arena, Tree, 1);
    map->kind = TREE_MAP;
    LIST_PUSH(arena, map->branches, branch);
    return map;
}

const Branch *tree_find(const Tree *tree, const char *key)
{
    for (int64_t i = 0; tree && tree->kind == TREE_MAP && i < tree->branches.count; i++)
        if (text_equal(tree->branches.items[i].key, key))
            return &tree->branches.items[i];
    return NULL;
}

const char *tree_describe(Arena *arena, const Tree *tree)
{
    static const char *const words[] = {[TREE_NULL] = "nothing", [TREE_LIST] = "a list", [TREE_MAP] = "a map"};
    return tree->kind == TREE_SCALAR ? text_format(arena, "'%.80s'", tree->text) : words[tree->kind];
}

static bool needs_quotes(const char *text)
{
    static const char *const reserved[] = {"null", "true", "false", "yes", "no", "on", "off"};
    for (int i = 0; i < COUNT_OF(reserved); i++)
        if (strcasecmp(text, reserved[i]) == 0)
            return true;
    for (const char *next = text; *next; next++)
        if (!isalnum((unsigned char)*next) && !strchr("_./-", *next))
            return true;
    return !isalpha((unsigned char)*text) && *text != '/';
}

const char *tree_quote(Arena *arena, const char *text)
{
    if (!needs_quotes(text))
        return text;
    char *escaped = arena_alloc(arena, strlen(text) + 1, 2), *end = escaped;
    for (; *text; *end++ = *text++)
        if (*text == '"' || *text == '\\')
            *end++ = '\\';
    return text_format(arena, "\"%s\"", escape_line(arena, escaped));
}

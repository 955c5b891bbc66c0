/* Writes, compares and documents configs, all from their option tables. */
#include "core/config/print.h"

#include <string.h>

/* An option, and the struct that holds its value. */
typedef struct {
    Option option;
    const void *values;
} Field;

typedef LIST(Field) Fields;

static Fields fields_of(Arena *arena, const Section *section, const void *values)
{
    Fields fields = {0};
    const void *part = (const char *)values + section->offset;
    const Option *options = section->options;
    if (section->kinds) {
        const KindValues *chosen = part;
        LIST_PUSH(arena, fields, (Field){section_kind_option(arena, section), chosen});
        options = section->kinds(chosen->kind).options;
        part = chosen->values;
    }
    for (; options->key; options++)
        LIST_PUSH(arena, fields, (Field){*options, part});
    return fields;
}

KeyValues config_values(Arena *arena, const Section *sections, const void *values)
{
    KeyValues all = {0};
    for (const Section *section = sections; section->name; section++) {
        const Fields fields = fields_of(arena, section, values);
        unsigned unset = section->unset ? section->unset((const char *)values + section->offset) : 0;
        for (const Field *field = fields.items; field < fields.items + fields.count; field++, unset >>= 1)
            if (!(unset & 1))
                LIST_PUSH(arena, all,
                          (KeyValue){text_format(arena, "%s.%s", section->name, field->option.key),
                                     option_text(arena, &field->option, field->values)});
    }
    return all;
}

const char *config_text(Arena *arena, const Section *sections, const void *values)
{
    const KeyValues all = config_values(arena, sections, values);
    const char *text = "", *heading = "";
    for (const KeyValue *at = all.items; at < all.items + all.count; at++) {
        const int dot = (int)strcspn(at->key, ".");
        if (strncmp(heading, at->key, (size_t)dot + 1) != 0)
            text = text_format(arena, "%s%.*s:\n", text, dot, heading = at->key);
        text = text_format(arena, "%s  %s: %s\n", text, at->key + dot + 1, at->value);
    }
    return text;
}

static bool name_one_file(const Field *a, const Field *b)
{
    if (a->option.type != TYPE_PATH)
        return false;
    const char *first = *(const char *const *)((const char *)a->values + a->option.offset);
    const char *second = *(const char *const *)((const char *)b->values + b->option.offset);
    return first && second && path_same(first, second);
}

Differences config_differences(Arena *arena, const Section *sections, const void *before, const void *after)
{
    Differences differences = {0};
    for (const Section *section = sections; section->name; section++) {
        const Fields old = fields_of(arena, section, before), new = fields_of(arena, section, after);
        for (int64_t i = 0; i < old.count; i++) {
            const Field *a = &old.items[i], *b = &new.items[i];
            const Difference difference = {text_format(arena, "%s.%s", section->name, a->option.key),
                                           option_text(arena, &a->option, a->values),
                                           option_text(arena, &b->option, b->values)};
            if (text_equal(difference.before, difference.after) || name_one_file(a, b))
                continue;
            LIST_PUSH(arena, differences, difference);
            if (section->kinds && i == 0)
                break;
        }
    }
    return differences;
}

static void document_table(FILE *out, Arena *arena, const char *prefix, const Option *options)
{
    for (const Option *option = options; option->key; option++) {
        const char *name = text_format(arena, "%s.%s", prefix, option->key);
        const bool has_keys = option->type == TYPE_LIST && option->inner->type == TYPE_MAP;
        fprintf(out, "  %s: %s\n      %s\n      (%s)\n", name, option->fallback ? option->fallback : "required",
                option->help, has_keys ? "a list of maps, with the keys below" : option_expects(arena, option));
        if (has_keys)
            document_table(out, arena, text_format(arena, "%s[]", name), option->inner->inner);
        else if (option->type == TYPE_MAP)
            document_table(out, arena, name, option->inner);
    }
}

void config_document(FILE *out, const Section *sections)
{
    Arena arena = {0};
    for (const Section *section = sections; section->name; section++) {
        fprintf(out, "\n%s: %s\n", section->name, section->help);
        if (!section->kinds) {
            document_table(out, &arena, section->name, section->options);
            continue;
        }
        document_table(out, &arena, section->name, (const Option[]){section_kind_option(&arena, section), {0}});
        for (unsigned index = 0; section->kinds(index).name; index++) {
            const SectionKind kind = section->kinds(index);
            fprintf(out, "\n%s of kind %s: %s\n", section->name, kind.name, kind.summary);
            document_table(out, &arena, section->name, kind.options);
        }
    }
    arena_free(&arena);
}

/* Says what a later layer of a config has taken away. */
#include "core/config/config.h"

/* "dim from 16 to 768", or NULL if the key is given again, is none of the new kind's, or had its default anyway. */
static const char *reset_text(const Config *config, const Dropped *dropped, const void *values)
{
    Arena *arena = config->arena;
    const Section *section = dropped->section;
    const Option *options = section->options;
    values = (const char *)values + section->offset;
    if (section->kinds) {
        options = section->kinds(((const KindValues *)values)->kind).options;
        values = ((const KindValues *)values)->values;
    }
    const Option *option = options_find(options, dropped->key.key);
    if (!option || config_find(config, section->name, option->key))
        return NULL;
    /* It is compared by value, so it is read as the new kind would. No field is wider than a Shape. */
    const Option alone[] = {*option, {0}};
    void *old = arena_alloc(arena, option->offset + sizeof(Shape), 1);
    Error unfit;
    const Branch given = {section->name, dropped->key.origin, tree_pair(arena, dropped->key)};
    const char *now = option_text(arena, option, values);
    const char *before = options_read(old, alone, given, arena, &unfit) ? option_text(arena, option, old)
                                                                        : tree_describe(arena, dropped->key.value);
    return text_equal(before, now) ? NULL : text_format(arena, "%s from %s to %s", option->key, before, now);
}

void config_warn_of_resets(const Config *config, const void *values)
{
    Arena *arena = config->arena;
    for (const Section *section = config->sections; section->name; section++) {
        NameList resets = {0};
        const Branch *kind = NULL;
        for (int64_t i = 0; i < config->dropped.count; i++) {
            const Dropped *dropped = &config->dropped.items[i];
            if (dropped->section != section || dropped->key.value->kind == TREE_NULL)
                continue;
            const bool by_kind = text_equal(dropped->cause.key, "kind");
            const char *reset = by_kind ? reset_text(config, dropped, values) : NULL;
            if (reset) {
                LIST_PUSH(arena, resets, reset);
                kind = &dropped->cause;
            }
            if (!by_kind && dropped->key.origin.line == 0)
                warning("%s.%s has no effect, since %s.%s comes after it", section->name, dropped->key.key,
                        section->name, dropped->cause.key);
        }
        if (kind)
            warning("%s: %s.kind=%s keeps only the keys that are given with it or after it, so it resets %s",
                    origin_text(arena, kind->origin), section->name, kind->value->text,
                    text_join(arena, resets.items, resets.count, " and "));
    }
}

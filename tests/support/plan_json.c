/* A plan as JSON. */
#include "tests/support/plan_json.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

json_t *plan_report(Scratch *scratch, const char *const *arguments)
{
    NameList words = {0};
    LIST_PUSH(&scratch->arena, words, "plan");
    LIST_PUSH(&scratch->arena, words, "--json");
    for (; *arguments; arguments++) {
        const bool pasted = **arguments == ' ';
        for (char *rest = text_copy(&scratch->arena, *arguments + pasted); rest;) {
            const char *word = strsep(&rest, pasted ? " " : "");
            LIST_PUSH(&scratch->arena, words, word);
        }
    }
    LIST_PUSH(&scratch->arena, words, NULL);
    const Outcome outcome = assert_failed(command_wait(scratch, command_start(scratch, words.items)), 0, "");
    json_t *top = json_loads(outcome.out, 0, NULL);
    assert_true(json_is_object(top));
    return top;
}

json_t *value_at(json_t *top, const char *path)
{
    for (const char *key = path; top && *key;) {
        const size_t length = strcspn(key, ".");
        char name[64];
        snprintf(name, sizeof name, "%.*s", (int)length, key);
        top = json_is_array(top) ? json_array_get(top, strtoul(name, NULL, 10)) : json_object_get(top, name);
        key += length + (key[length] == '.');
    }
    if (!top)
        fail_msg("the plan has no %s", path);
    return top;
}

int64_t whole_at(json_t *top, const char *path)
{
    assert_true(json_is_integer(value_at(top, path)));
    return json_integer_value(value_at(top, path));
}

double real_at(json_t *top, const char *path)
{
    assert_true(json_is_number(value_at(top, path)));
    return json_number_value(value_at(top, path));
}

/* Assertions that report the caller's line. */
#include "tests/support/test.h"

#include <string.h>

void check_ok(bool succeeded, const Error *error, const char *file, int line)
{
    if (succeeded)
        return;
    print_error("failed with: %s\n", error->message);
    _fail(file, line);
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    print_error("\"%s\" is not in:\n", part);
    print_error("%s\n", text);
    _fail(file, line);
}

void check_refused(bool succeeded, const Error *error, const char *const *parts, const char *file, int line)
{
    if (succeeded) {
        print_error("succeeded, but should have failed with \"%s\"\n", parts[0]);
        _fail(file, line);
        return;
    }
    for (; *parts; parts++)
        check_contains(error->message, *parts, file, line);
    _assert_int_equal(error->fault, FAULT_INPUT, file, line);
}

int occurrences(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

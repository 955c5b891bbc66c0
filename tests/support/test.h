/* cmocka, with the headers that it needs first, and assertions about the project's errors. */
#pragma once

#include "core/base/error.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

/* cmocka 2 deprecates assertions that cmocka 1 has no successors for. It has spelt this both ways. */
#define CMOCKA_DISABLE_DEPRECATION_WARNINGS
#define CMOCKA_DISABLE_DEPRECTATION_WARNINGS
#include <cmocka.h>

/* A call that takes `&error` must succeed. If it does not, its message is shown. */
#define assert_ok(call, error) check_ok(call, &(error), __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
/* A call that takes `&error` must fail by the input's fault, with a message that holds each of the given parts. */
#define assert_refused(call, error, ...)                                                                               \
    check_refused(call, &(error), (const char *const[]){__VA_ARGS__, NULL}, __FILE__, __LINE__)

void check_ok(bool succeeded, const Error *error, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_refused(bool succeeded, const Error *error, const char *const *parts, const char *file, int line);

/* How often `part` stands in `text`. */
int occurrences(const char *text, const char *part);

/* Formats errors and warnings. */
#include "core/base/error.h"

#include "core/base/escape.h"

#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool muted; /* set once, before any thread starts */

static bool fail(Error *error, Fault fault, const char *format, va_list arguments)
{
    /* An argument may be the old message, so it cannot be overwritten while it is read. */
    Error next = {.fault = fault};
    vsnprintf(next.message, sizeof next.message, format, arguments);
    *error = next;
    return false;
}

bool error_input(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(error, FAULT_INPUT, format, arguments);
    va_end(arguments);
    return false;
}

bool error_system(Error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fail(error, FAULT_SYSTEM, format, arguments);
    va_end(arguments);
    return false;
}

bool error_stopped(Error *error, const char *work)
{
    error_system(error, "stopped while %s, and kept what is done; the same command carries on", work);
    error->fault = FAULT_STOPPED;
    return false;
}

bool error_context(Error *error, const char *format, ...)
{
    Error context;
    va_list arguments;
    va_start(arguments, format);
    fail(&context, error->fault, format, arguments);
    va_end(arguments);
    error_input(error, "%s: %s", context.message, error->message);
    error->fault = context.fault;
    return false;
}

void notes_mute(void)
{
    muted = true;
}

bool notes_muted(void)
{
    return muted;
}

void note(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    if (!muted && vasprintf(&text, format, arguments) >= 0) {
        print_escaped(stderr, text);
        free(text);
    }
    va_end(arguments);
}

void print_escaped(FILE *out, const char *text)
{
    Arena arena = {0};
    fputs(escape_lines(&arena, text), out);
    arena_free(&arena);
}

static void warn(bool always, const char *format, va_list arguments)
{
    Error line;
    fail(&line, FAULT_INPUT, format, arguments);
    Arena arena = {0};
    if (always || !muted)
        fprintf(stderr, "ftrain: warning: %s\n", escape_lines(&arena, line.message));
    arena_free(&arena);
}

void warning(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    warn(false, format, arguments);
    va_end(arguments);
}

void warning_of_this_rank(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    warn(true, format, arguments);
    va_end(arguments);
}

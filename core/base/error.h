/* Failures that a user can cause. They are returned, gain context on the way up, and are printed once by main.
 * What only a bug can cause is asserted instead. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Whose fault it was. The values are the exit statuses. The last is EX_TEMPFAIL: the work was asked to stop, and the
 * same command carries on. */
typedef enum { FAULT_SYSTEM = 1, FAULT_INPUT = 2, FAULT_STOPPED = 75 } Fault;

typedef struct {
    Fault fault;
    char message[4096];
} Error;

/* These four return false, so that a caller can write `return error_input(...)`. */

/* Bad arguments, config or data. The message names the place and the remedy. */
bool error_input(Error *error, const char *format, ...) PRINTF_LIKE(2);
/* Anything else: a full disk, a library that refuses. */
bool error_system(Error *error, const char *format, ...) PRINTF_LIKE(2);
/* For `work` that keeps what it has done, such as "encoding pictures". */
bool error_stopped(Error *error, const char *work);
/* Puts "context: " before the message already there. */
bool error_context(Error *error, const char *format, ...) PRINTF_LIKE(2);

/* As fputs would, but no byte of the text is taken by a terminal for a command. */
void print_escaped(FILE *out, const char *text);
/* Prints so on stderr. */
void note(const char *format, ...) PRINTF_LIKE(1);
/* From now on this process prints no notes and no warnings. All ranks reach the same ones, and one says them. */
void notes_mute(void);
bool notes_muted(void);
/* Prints a line on stderr about something that does not stop the work. */
void warning(const char *format, ...) PRINTF_LIKE(1);
/* The same even when muted, for what this rank alone has met. */
void warning_of_this_rank(const char *format, ...) PRINTF_LIKE(1);

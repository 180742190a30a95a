/**
 * @file
 * What the program says. A failure is recorded where it happens and printed once, on the way out.
 * Only the first is kept, since the others follow from it. Any thread may record one.
 */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <cJSON.h>
#include <quiesce/status.h>
#include <stdarg.h>
#include <stdbool.h>

#define LINE_BYTES 1024
#define PRINTF_LIKE __attribute__((format(printf, 1, 2)))

/** Control characters become question marks, so that no name breaks the line or steers a terminal.
 */
__attribute__((format(printf, 2, 0))) void format_line(char line[LINE_BYTES], const char *format,
                                                       va_list values);

/** Prints one such line on standard error. */
PRINTF_LIKE void say(const char *format, ...);

/** Records a failure, as "cause; cure". Returns false, as do the other fail functions. */
PRINTF_LIKE bool fail(const char *format, ...);

/** Records wrong usage. */
PRINTF_LIKE bool fail_usage(const char *format, ...);

/** Records "cannot ACTION OBJECT", with the cause and cure for the errno value @p error. */
bool fail_system(int error, const char *action, const char *object);

/** Records why the library refused this thread's latest call. */
bool fail_refused(void);

/** Whether @p status is QS_OK. If not, records why; a malformed address is wrong usage. */
bool is_accepted(qs_status status);

/** The recorded failure, or an empty string. */
const char *failure_text(void);

/** Drops the recorded failure, for a command that goes on after it. */
void failure_forget(void);

/** Prints the recorded failure and returns the exit status for it. */
int failure_report(void);

/** @p text needs room for two digits a byte, and one more. */
void format_hex(char *text, const unsigned char *bytes, size_t size);

/** Prints @p object as one line on standard output, and frees it. */
bool print_json(cJSON *object);

#endif

/*
 * Errors are negative errnos, with a message for people in the last argument. A message names the cause and the cure,
 * never holds a value, and is plain text whatever went into it. A NULL `error` discards it.
 */
#pragma once

#include "base/macro.h"

#include <errno.h>

#define ERROR_MAX_BYTES 1024

struct error {
    char message[ERROR_MAX_BYTES];
};

PRINTF(3) void error_format(struct error *error, int explained_code, const char *format, ...);
PRINTF(2) void error_format_before(struct error *error, const char *format, ...);

/* These are macros so that the compiler and the analyser can see that they yield a failure. */
static inline int error_code(int code)
{
    return code < 0 ? code : -EIO;
}

/* "DO; CURE" becomes "cannot DO: what `code` means; CURE". Yields `code`. */
#define error_set(error, code, ...) \
    ({ \
        int code_ = error_code(code); \
        error_format(error, code_, __VA_ARGS__); \
        code_; \
    })

/* Sets the message with no errno's text added. Yields -EINVAL. */
#define error_refuse(error, ...) (error_format(error, 0, __VA_ARGS__), -EINVAL)

/* As error_refuse(), but yields `code`, for a failure that callers tell by its code. */
#define error_report(error, code, ...) (error_format(error, 0, __VA_ARGS__), error_code(code))

/* Puts "CONTEXT: " before the message that is there. Yields `code`. */
#define error_wrap(error, code, ...) (error_format_before(error, __VA_ARGS__), error_code(code))

#define error_memory(error) error_set(error, -ENOMEM, "go on; free some memory, and try again")

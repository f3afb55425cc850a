/*
 * Splits a line of sh into words, near enough to tell which programs and files it names. Nothing is run. In doubt
 * it names more: a variable is expanded even in single quotes, as an inner shell would.
 */
#pragma once

#include "base/strv.h"

/* A longer word is cut. */
#define SHELL_WORD_MAX_BYTES (64 * KIB)

enum shell_role {
    SHELL_PROGRAM,
    SHELL_ARGUMENT, /* or an assignment, or a file that is read with '<' */
    SHELL_OUTPUT,   /* a file that is written with '>' */
};

struct shell_reader {
    /* A variable's value, or NULL. */
    const char *(*look_up)(void *context, struct span name);
    /* Gets each word without its quotes, and with "~" and variables expanded. A failure ends the reading. */
    int (*take)(void *context, enum shell_role role, const char *word);
    void *context;
};

int shell_words_read(struct span text, const struct shell_reader *reader);

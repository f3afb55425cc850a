/*
 * The filter between a guest's output and the user's terminal. It does no I/O.
 *
 * A terminal obeys what it is sent, and some orders reach past the screen: to the clipboard, to files, to the window,
 * or to the shell's input by way of an answer. So the filter passes only what is on its allowlist: text, drawing, the
 * modes of modes.h, and questions whose answers hold no text of the guest's choice.
 *
 * Its output is always whole characters and whole sequences, in one spelling. So the terminal is never left inside a
 * sequence, and hushbox's own lines can go between any two pieces.
 */
#pragma once

#include "cli/terminal/lexer.h"
#include "cli/terminal/modes.h"

/* The most of hushbox's lines that wait for a full-screen program to end. Further lines are only counted. */
#define FILTER_MAX_HELD_BYTES (64 * KIB)

struct terminal_filter {
    struct lexer lexer;
    struct modes modes;
    unsigned rows, columns; /* 0 if they are not known */
    bool needs_cr;          /* the terminal is raw, so a line feed does not return the cursor */
    bool is_mid_line;       /* text has been written since the last line feed */
    bool has_dropped_clipboard;
    struct buf held; /* lines, each ended by a line feed */
    size_t omitted_count;
    struct buf suspended; /* what terminal_filter_resume() sends */
};

/* A zeroed filter is ready for use. Each function that takes `out` appends to it what the terminal is to get. */
void terminal_filter_free(struct terminal_filter *filter);
void terminal_filter_pass(struct terminal_filter *filter, struct span guests_bytes, struct buf *out);
void terminal_filter_resize(struct terminal_filter *filter, unsigned rows, unsigned columns);

/* Prints a line of hushbox's, given as plain text without its end. The line is legible whatever the guest has set, and
 * the guest's settings are back afterwards. Over a full-screen program the line covers the last rows, and is printed
 * again when that program ends. */
void terminal_filter_say(struct terminal_filter *filter, struct span line, struct buf *out);

/* Undoes all that the guest has set, for the end or for the shell's turn. Nothing is erased. */
void terminal_filter_reset(struct terminal_filter *filter, struct buf *out);
/* Sets again what the last reset undid. */
void terminal_filter_resume(struct terminal_filter *filter, struct buf *out);

/* A run of text with a kind of escape undone, so that a value is found in it however it was escaped. */
#pragma once

#include "base/buf.h"

/* The longest escape that is read: a surrogate pair in JSON. */
#define ESCAPE_MAX_BYTES 12

#define MAX_ESCAPE_LAYERS 2

enum escape {
    ESCAPE_NONE,
    ESCAPE_PERCENT,
    ESCAPE_FORM, /* percent, with "+" for a space */
    ESCAPE_JSON,
    ESCAPE_HTML,
    /* These two only leave bytes out. */
    ESCAPE_WIDE,  /* the NULs of UTF-16 */
    ESCAPE_LINES, /* the line ends of wrapped text, but no blank line */
};

/* Where an escape was undone. */
struct shift {
    uint32_t at, len;
    uint32_t parent_at, parent_len;
};

/* A run of text as it reads with one kind of escape undone, and the way back from each of its bytes to the text. */
struct text_view {
    struct span bytes;
    const struct text_view *parent; /* NULL for the run itself */
    size_t base;                    /* where the run starts in the text */
    const struct shift *shifts;
    size_t shift_count;
    enum escape escape, outermost;
    int layers;
    bool has_gaps; /* bytes were left out, which must stay where they are */
};

/* The buffers behind a text_view. They start zeroed, and are reused for one view after another. */
struct view_memory {
    struct buf bytes, shifts;
};

/* Makes a view of `parent` with `escape` undone. Returns 1, 0 if `parent` has no such escape, or -ENOMEM. */
int view_undo(const struct text_view *parent, enum escape escape, struct view_memory *memory, struct text_view *out);
/* The first or the last of the original text's bytes that the byte at `at` stands for. */
size_t place_in_text(const struct text_view *view, size_t at, bool last);
/* Whether the byte at `at` is part of an escape that the view has left as it is. */
bool view_is_in_escape(const struct text_view *view, size_t at);

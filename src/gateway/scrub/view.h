/* A run of text as it reads with one kind of escape undone, and the way back from each of its bytes to the text. */
#pragma once

#include "base/buf.h"

/* The longest escape that is read: a surrogate pair in JSON. */
#define ESCAPE_MAX_BYTES 12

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

struct view {
    struct span bytes;
    const struct view *parent; /* NULL for the run itself */
    size_t base;               /* where the run starts in the text */
    const struct shift *shifts;
    size_t shift_count;
    enum escape escape, outermost;
    int layers;
    bool has_gaps; /* bytes were left out, which must stay where they are */
};

/* What a view lives in. Zeroed at first, and good for one view after another. */
struct view_memory {
    struct buf bytes, shifts;
};

/* Returns 1, 0 if `parent` has no such escape, or -ENOMEM. */
int view_undo(const struct view *parent, enum escape escape, struct view_memory *memory, struct view *out);
/* Where in the text the byte at `at` starts, and where it ends. */
size_t view_start_of(const struct view *view, size_t at);
size_t view_end_of(const struct view *view, size_t at);
/* Whether that byte is part of an escape that this view has left as it is. */
bool view_is_in_escape(const struct view *view, size_t at);

static inline bool is_line_end(char byte)
{
    return byte == '\n' || byte == '\r';
}

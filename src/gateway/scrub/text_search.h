/* Finds where a text has a replacer's values, or pieces of them. replace.h says what a guest may learn from that. */
#pragma once

#include "base/encoding.h"
#include "gateway/scrub/patterns.h"
#include "gateway/scrub/text_view.h"

/* A match of a whole form, or of one byte: partial values, and values with gaps, are replaced byte by byte. */
struct text_match {
    size_t start, end;
    const struct form *form; /* NULL for one byte */
    char byte;               /* the replacement for that one byte */
    int lead, tail;          /* the values of the digits at a form's edges, or -1 */
    enum escape outermost;
    int layers;
    uint32_t loan;
};

struct matches {
    struct text_match *items; /* by their starts, the longest first; they may overlap */
    size_t count;
    bool failed; /* for want of memory */
};

/* The digit of base64 at one of a form's edges, with the replacement's bits for the value's. */
static inline char edge_digit(const struct form *form, bool is_lead, int digit)
{
    struct edge edge = is_lead ? form->lead : form->tail;

    return base64_digit((unsigned)(digit & ~edge.mask) | (edge.bits & edge.mask), form->url_alphabet);
}

/* The caller frees the result's `items`. */
struct matches search_text(const struct replacer *replacer, struct span text);

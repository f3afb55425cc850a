/* Finds what a replacer must change in a text. */
#pragma once

#include "gateway/scrub/replacer.h"
#include "gateway/scrub/view.h"

#define MAX_ESCAPE_LAYERS 2

/* Of a whole form; or of one byte, in a piece or where a value has gaps. */
struct match {
    size_t start, end;
    const struct form *form; /* NULL for one byte */
    char byte;               /* what that becomes */
    int lead, tail;          /* the values of the digits at a form's edges, or -1 */
    enum escape outermost;
    int layers;
};

struct matches {
    struct match *items; /* by their starts, the longest first; they may overlap */
    size_t count;
    bool failed; /* for want of memory */
};

/* Give `items` to free(). */
struct matches search_text(const struct replacer *replacer, struct span text);
/* The digit of base64 at one of a form's edges, with the replacement's bits for the value's. */
char search_edge_digit(const struct form *form, bool is_lead, int digit);

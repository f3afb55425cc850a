/* The ways in which a file may spell a value, each with its placeholder spelled likewise, at the same length. */
#pragma once

#include "base/buf.h"

struct value_form {
    size_t at, len; /* in both buffers of its `value_forms` */
    /* The part that nobody could predict. It is empty if the value has none. */
    size_t random_start, random_end;
    bool is_wide; /* it takes two bytes for each of the value's */
    /* In base64, the digit at either end carries bits of a neighbour too. These are the value's share of each. */
    uint8_t lead_mask, tail_mask;
};

/* A zeroed one is empty. */
struct value_forms {
    struct value_form *items;
    size_t count;
    struct buf from, to;
};

void value_forms_free(struct value_forms *forms);
/* Fills an empty `out`. Forms that differ get placeholders that differ. Returns 0 or -ENOMEM. */
int value_forms_make(struct span value, struct span placeholder, struct value_forms *out);
/* Overwrites the end of a placeholder so that it differs for each `number`. */
void value_forms_tell_apart(char *placeholder, size_t len, size_t number);

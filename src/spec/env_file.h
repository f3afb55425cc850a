/* Dotenv files. Nothing is expanded: $NAME stays as it is. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

#define ENV_FILE_MAX_BYTES MIB

struct env_entry {
    struct span name;
    struct span written; /* the value as it stands in the text, quotes included */
    struct buf value;
    bool has_value; /* false for a line with a name alone */
};

/* Letters, digits and "_", not starting with a digit; "." and "-" too after the first. */
bool env_name_is_valid(struct span name);

/*
 * Reads the next entry of `text`, as text_decode_file() gives it, from `*offset` on. Returns 1, 0 at the end, or an
 * error that gives the line and nothing from it. `entry->value` is reused.
 */
int env_file_next(struct span text, size_t *offset, struct env_entry *entry, struct error *error);

/* Dotenv files: their entries, and the references of one entry to another. */
#pragma once

#include "base/error.h"
#include "base/strv.h"
#include "spec/spec.h"

#define ENV_FILE_MAX_BYTES MIB

struct env_entry {
    struct span name;
    struct span written; /* the value as it stands in the text, quotes included */
    struct buf value;    /* with no reference expanded */
    bool has_value;      /* false for a line with a name alone */
};

/*
 * Reads the next entry of `text`, as text_decode_file() gives it, from `*offset` on. Returns 1, 0 at the end, or an
 * error that gives the line's number but none of its text. `entry->value` is reused.
 */
int env_file_next(struct span text, size_t *offset, struct env_entry *entry, struct error *error);

/* The cost so far of the references in a sandbox's env files. Without a limit, a few lines could fill the memory. */
struct env_expansion {
    size_t references, bytes;
};

#define ENV_MAX_REFERENCES 10000
#define ENV_MAX_EXPANDED_BYTES MIB

/*
 * Replaces `out` with the entry's value, in which $NAME, ${NAME}, ${NAME:-TEXT} and their kind are expanded from
 * `known`, a list of NAME=VALUE. What is put in is not expanded again. A reference to another name stays as it is.
 */
int env_file_expand(const struct env_entry *entry, const struct strv *known, struct env_expansion *spent,
                    struct buf *out, struct error *error);
/* Sets each entry of `text` in `entries`, expanded from the entries before it. `text` must have no syntax error. */
int env_file_set_all(struct span text, struct strv *entries, struct env_expansion *spent, struct error *error);
/* Appends `value`, quoted and escaped so that after "NAME=" it reads back unchanged. */
void env_file_add_quoted(struct buf *out, struct span value);

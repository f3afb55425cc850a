/*
 * Follows JSON objects as they stream past, in pieces of any size, and stops at each member of the outermost. It checks
 * no syntax and keeps no value, so that it costs an ordinary reply next to nothing.
 */
#pragma once

#include "credential/minted/fields.h"

enum watch_event {
    WATCH_NEEDS_MORE,
    WATCH_TEXT_MEMBER, /* the input now starts with the value's quote */
    WATCH_OTHER_MEMBER,
    WATCH_OBJECT_END, /* another may follow */
};

/* Starts zeroed. */
struct member_watch {
    struct field_name name; /* of the last member */
    bool is_over;           /* the stream has something other than objects, and is passed over */

    size_t depth;
    bool in_string, in_escape, in_value, awaits_value;
    size_t key_len;
    char key[6 * (FIELD_NAME_MAX_BYTES + 1)]; /* room for \uXXXX */
};

/* Takes from `in` up to the next event. */
enum watch_event member_watch_next(struct member_watch *watch, struct span *in);

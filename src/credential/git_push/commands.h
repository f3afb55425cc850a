/*
 * What a push has before its pack: shallow lines, commands or a certificate, and options. See gitprotocol-pack(5).
 * The reader is stricter than any server, so that no server finds a command which it has not.
 */
#pragma once

#include "base/buf.h"
#include "policy/git_ref.h"

enum push_reading {
    PUSH_INCOMPLETE,
    PUSH_COMPLETE,
    PUSH_MALFORMED,
    PUSH_TOO_LARGE,
    PUSH_NONE, /* no server would take these bytes for a push */
};

enum push_section {
    PUSH_IN_SHALLOWS,
    PUSH_IN_COMMANDS,
    PUSH_IN_CERTIFICATE_HEAD,
    PUSH_IN_CERTIFICATE_COMMANDS,
    PUSH_IN_SIGNATURE,
    PUSH_AFTER_CERTIFICATE,
    PUSH_IN_OPTIONS,
    PUSH_AFTER_NOTHING, /* there was no command, as in git's probe before a large push, so the body must end */
    PUSH_AT_PACK,
};

/* Starts zeroed. */
struct push_commands {
    enum push_section section;
    struct buf list; /* for push_command_next() */
    bool wants_report, wants_bands, has_options;
    bool asks_to_merge; /* an option would have the server move another branch */
};

struct push_command {
    struct span old_id, new_id;
    struct span ref; /* need not be valid */
    enum ref_change change;
};

/* Takes whole packets out of `rest`, up to the pack. */
enum push_reading push_commands_read(struct push_commands *commands, struct span *rest);
/* Takes the next command out of `rest`, which starts as the span of `list`. */
bool push_command_next(struct span *rest, struct push_command *out);

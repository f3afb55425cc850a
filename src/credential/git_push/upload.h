/* The body of a request that may be a push, held until its commands are known. JGit sends it in gzip. */
#pragma once

#include "credential/git_push/commands.h"

/* Enough for some 70,000 refs. */
#define LIMIT_PUSH_COMMANDS_BYTES (8 * MIB)
#define LIMIT_ALL_PUSH_COMMANDS_BYTES (64 * MIB) /* of all the pushes that are held */

/* Starts zeroed, but for `is_declared`. */
struct push_upload {
    bool is_declared; /* the head says that it is a push, so PUSH_NONE is no result */
    struct buf held;  /* all that has come, as it came */
    struct push_commands commands;

    struct z_stream_s *inflater; /* or NULL */
    struct buf unread;           /* decoded, but not yet a whole packet */
    size_t decoded_bytes, charged_bytes;
};

/* Takes the next piece. Any result but PUSH_INCOMPLETE is final, and with `is_last` it is another. */
enum push_reading push_upload_take(struct push_upload *upload, struct span piece, bool is_last);
/* Frees the memory, but leaves the flags of `commands`. A second call is harmless. */
void push_upload_free(struct push_upload *upload);

/* Reads a host's regular file as a guest may have it, for whoever copies one in: as the view would serve it. */
#pragma once

#include "proto/tree_stream.h"
#include "workspace/paths/judge.h"

struct served_file {
    /* Set by the caller, in an otherwise zeroed struct. All are borrowed. */
    struct judge *judge;
    const struct value_mask *values;
    const char *path; /* real */
    int fd;           /* open for reading; O_PATH will do for a hidden file, and is best for a pipe of credentials */
    bool is_guests;   /* this guest wrote the file, and the host has not since */

    struct stat status; /* the host's, but with the size that is served */
    /* For a file that is not in memory, a brokered value shows only once it has been searched or sent. */
    bool is_stand_in;
    bool is_in_memory;        /* `stand_in.content` has all that is served, stand-in or not */
    struct stand_in stand_in; /* its swaps are of all that has been read so far */
};

#define AUTO_SERVED_FILE AUTO(served_file_free)

void served_file_free(struct served_file *file);
/* Takes judge_path()'s verdict on the file, which is not READING_REFUSED. */
int served_file_open(struct served_file *file, struct path_verdict verdict);
/* Makes the file `is_in_memory`, unless it is larger than a stand-in may be. */
int served_file_load(struct served_file *file);
/* Reads the rest of the file, so that `is_stand_in` is final. */
int served_file_search(struct served_file *file);
/* As tree_send_opened(). What is sent is what was searched, even if the file changes meanwhile. */
int served_file_send(struct served_file *file, struct tree_stream *stream, const char *name);

/*
 * The record of which content of a config file or a CA file is the user's.
 *
 * A guest can turn a file into a link, and a user can name it in many ways or move its project. So the content's digest
 * is kept under each name by which the file is reached, and the file has changed if any of them has another digest.
 * Callers read a file once, and parse, show and judge those same bytes.
 */
#pragma once

#include "spec/spec.h"

enum trust_level {
    TRUST_UNSEEN,
    TRUST_SEEN,    /* a run has obeyed the file, which may set what any stranger's file may */
    TRUST_GRANTED, /* by 'hushbox trust', or because hushbox made the file, which may set anything */
    TRUST_CHANGED,
};

struct trust {
    enum trust_level level;
    bool is_complete;  /* the file is recorded under each of its names */
    struct strv names; /* the file names of its records; none for a pipe */
};

#define AUTO_TRUST AUTO(trust_free)

/* Finds the trust level of the file at an absolute path, given that the file holds `content`. */
int trust_judge(const struct spec *spec, const char *path, struct span content, struct trust *out, struct error *error);
/* Records `content` for a file that has been judged. */
int trust_record(const struct spec *spec, const struct trust *trust, struct span content, enum trust_level level,
                 struct error *error);
/* Records `content` for a file that is about to be obeyed, unless its record says as much already. */
int trust_note_seen(const struct spec *spec, const struct trust *trust, struct span content, struct error *error);
void trust_free(struct trust *trust);

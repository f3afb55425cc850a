/* The one table of what a file's name means. docs/paths.md prints it, and workspace/paths/match.h looks names up. */
#pragma once

#include "workspace/stand_in/stand_in.h"

/* A name may be of several kinds. */
enum path_kind {
    KIND_CREDENTIAL = 1 << 0,
    KIND_KEY = 1 << 1,   /* a credential file, unless it ships in a package */
    KIND_STATE = 1 << 2, /* has credentials, and a tool would act wrongly on a stand-in */
    KIND_HIDDEN = 1 << 3,
    KIND_CONTROL = 1 << 4,    /* unless it ships in a package */
    KIND_WORK_TREES = 1 << 5, /* no control, though the folders beside it are */
    KIND_PACKAGES = 1 << 6,
    KIND_REBUILT = 1 << 7,
    KIND_DRAFT = 1 << 8, /* hidden until it is renamed */
};

#define KINDS_SECRET (KIND_CREDENTIAL | KIND_KEY | KIND_STATE)
#define KINDS_GUARDED (KINDS_SECRET | KIND_HIDDEN | KIND_DRAFT | KIND_CONTROL)

struct path_row {
    unsigned kinds;
    enum stand_in_format format; /* where several rows match, the first one's */
    const char *title;
    /*
     * Patterns for the end of a path, with spaces between them. "*" is any part of one name, a last "/" takes in a
     * folder and all below it, "~" is the home folder, and ".git" is any repository's folder.
     */
    const char *patterns;
    const char *marker; /* if not NULL, a folder matches only if it was made with this file in it */
};

extern const struct path_row path_table[];
extern const size_t path_table_count;

/* What editors and people append to the name of a copy, after a dot, a hyphen, an underscore or a space. */
#define PATH_COPY_WORDS "bak backup bk bkp old orig save saved copy prev new tmp temp lock rej"

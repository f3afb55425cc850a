/*
 * Puts a run's shares back as they were before it, from its undo log. It leaves what the host has written since, and
 * keeps in the record what it takes away. It can be killed and run again, and the guest may still be running.
 */
#pragma once

#include "store/run_record.h"

enum undo_deed {
    UNDO_RESTORED,
    UNDO_REMOVED,
    UNDO_MOVED,
    UNDO_LEFT,    /* for the host's sake */
    UNDO_REBUILT, /* a folder that tools rebuild, which was not saved */
    UNDO_LOST,    /* could not be put back */
};

struct undo_outcome {
    enum undo_deed deed;
    bool is_folder;
    char *path;  /* real */
    char *from;  /* with UNDO_MOVED */
    char *why;   /* with UNDO_LEFT and UNDO_LOST */
    char *saved; /* likewise, if the record has the file as it was */
};

/* A zeroed result is empty. */
struct undo_result {
    struct undo_outcome *outcomes; /* sorted by path, a folder's files right after it */
    size_t count;
    char *kept;    /* the folder with what was taken away, or NULL */
    bool has_gaps; /* some changes were never logged */
};

#define AUTO_UNDO_RESULT AUTO(undo_result_free)

void undo_result_free(struct undo_result *result);

struct undo_request {
    const struct run_record *record;
    const struct strv *paths;  /* real, as they were or as they are; none for all */
    const struct strv *caller; /* as in the spec */
    bool sets_owners;          /* this process is the host's root */
};

/* What befalls single files is in `out`, and no failure. */
int undo_run(const struct undo_request *request, struct undo_result *out, struct error *error);

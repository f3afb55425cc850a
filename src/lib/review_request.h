/* What `diff`, `apply` and `discard` ask of hushbox-tree, whether or not the run has a named sandbox. */
#pragma once

#include "lib/handle.h"
#include "store/unsaved_work.h"

struct review_request {
    enum tree_type type;
    unsigned flags;
    const char *const *paths; /* as the user gave them; NULL, or ended by NULL */
    int out_fd;
};

/* Adds the real path of each of a request's `paths`. `workspace` is real, or empty. */
int review_request_resolve(const struct spec *spec, const char *workspace, const char *const *paths, struct strv *out,
                           struct error *error);
/* `caller` hears the notices and warnings. */
int review_request_run(const struct review_request *request, const struct hushbox_spec *caller,
                       const struct work_place *place, struct error *error);
/* Has the record of a run that has ended note what is left. After a failure, it keeps its last note. */
void review_request_note(const struct work_place *place, const struct run_record *record);

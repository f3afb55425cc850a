/* What the indexes and the refs that a guest has changed were before, from its run's undo log. */
#pragma once

#include "base/strv.h"
#include "workspace/record/undo_journal.h"

/* A zeroed past has no changes. */
struct git_past {
    struct strv changed; /* sorted real paths */
    uint32_t *files;     /* for each, the journal's entry for what was there; 0 for nothing */
    struct undo_journal journal;
};

#define AUTO_GIT_PAST AUTO(git_past_free)

/* Fills a zeroed `out`. */
int git_past_read(int record_fd, struct git_past *out);
void git_past_free(struct git_past *past);
/* Opens what a file among `changed` was: a descriptor, -ENOENT for nothing, or -ENODATA if it was not saved. */
int git_past_open(const struct git_past *past, const char *path);

/* Gives `dir` the repository's folder, if `path` is named as its index, its HEAD or a file of its refs. */
bool git_past_find_dir(const char *path, char *dir, bool *is_of_refs);

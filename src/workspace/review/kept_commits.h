/*
 * Where both sides have used git, one side's refs give way to the other's. The commits that they named are then kept
 * under refs/hushbox/NAME/NUMBER/, with a new number each time. git is not run, as it would obey the repository.
 *
 * The refs are read three ways: as the host has them, as the guest does, and as they are once the due changes have been
 * written. A side loses a ref that it wrote itself, and that names something else in the end.
 */
#pragma once

#include "workspace/review/review.h"

/*
 * Call after the scan. Drops the changes that would lose commits: any change to a kept ref, and the deletion of objects
 * in a repository with a conflict, which the guest's `git gc` chose without knowing of the host's commits.
 */
int kept_commits_spare(struct review *review, struct error *error);

/* Both add to `lines` one line for each repository in which they kept commits. */

/* Call before the changes are written. */
int kept_commits_add_hosts(struct review *review, struct strv *lines, struct error *error);
/* Call after the changes are written, so that the objects exist, and before the baseline records the changes. */
int kept_commits_add_guests(struct review *review, struct strv *lines, struct error *error);

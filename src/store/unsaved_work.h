/*
 * Work that would be lost with a sandbox: held files and changes to a :cow workspace that were not applied, and changes
 * that are still in a workspace's copy on another machine. Only a removal that is asked to discard them may skip this
 * question.
 */
#pragma once

#include "proto/tree_messages.h"
#include "store/run_record.h"
#include "store/store.h"

/* Where a run has such work, as a task for hushbox-tree that still needs its type. It must not be moved. */
struct work_place {
    struct tree_task task;
    struct run_record record; /* a sandbox's, if it has one; work_place_of_record() leaves this empty */
    char workspace[PATH_MAX];
    int workspace_failure; /* the errno of opening a :cow workspace */
    struct fds fds;
};

#define WORK_PLACE_INIT \
    { \
        .task = { .folder_fd = -1, .workspace_fd = -1, .changes_fd = -1, .record_fd = -1 }, .record = RUN_RECORD_INIT \
    }
#define AUTO_WORK_PLACE AUTO(work_place_free)

void work_place_free(struct work_place *place);
/* These two borrow their arguments. `data_fd` matters only with a :cow workspace. */
int work_place_of_sandbox(struct work_place *place, const struct store *store, const struct item *sandbox,
                          int folder_fd, int data_fd, struct error *error);
/* For a run that has no sandbox in the store. Unless `has_layer`, the task is about its held files alone. */
int work_place_of_record(struct work_place *place, const struct spec *spec, const struct run_record *record,
                         bool has_layer, struct error *error);

/* Asks TREE_FIND_WORK, unless it is plain that there is none and the task has no REVIEW_NOTES_GIT. */
int unsaved_work_find(const struct work_place *place, struct tree_result *out, struct error *error);

/* False unless the sandbox has a :cow workspace. `out` holds PATH_MAX bytes. */
bool unsaved_work_find_cow_workspace(const struct item *sandbox, char *out);
/* Where a stopped sandbox has what it wrote: a descriptor of its own disk or its folder, or a negative errno. */
int unsaved_work_open_data(int folder_fd, struct error *error);

/* The two checks below return 0 if no work would be lost, -EBUSY with how to keep the work, or another failure. */

/* The first checks only what is on this machine. The second also checks for changes that are on another. */
int unsaved_work_check_changes(const struct work_place *place, struct error *error);
int unsaved_work_check_stopped(const struct store *store, const struct item *sandbox, int folder_fd,
                               struct error *error);

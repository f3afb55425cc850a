/*
 * What hushbox-tree is asked (proto/helper.h). It works on what guests wrote, so it never sees the store's records: it
 * gets descriptors of the folders that it needs.
 */
#pragma once

#include "proto/helper.h"

#define TREE_HELPER "hushbox-tree"

enum tree_type {
    TREE_REMOVE = 1, /* removes `name` from the folder */
    TREE_COPY,       /* makes `output_fd`, an empty folder, a layer of the sandbox's files */
    TREE_BASELINE,   /* records the workspace as it is */
    TREE_DIFF,       /* writes to `output_fd` how the sandbox's changes differ from the workspace */
    TREE_APPLY,      /* makes those changes in the workspace, and lists them likewise */
    TREE_DISCARD,    /* drops them */
    TREE_FIND_WORK,  /* only names them */
    TREE_SYNC,       /* copies the workspace to or from workspace/sync/server.h, over `input_fd` and `output_fd` */
    TREE_SERVE_COPY, /* is the server of TREE_SYNC on `input_fd`, for the copy `workspace_fd` */
    TREE_UNDO, /* puts back what a run changed, and lists that on `output_fd`; `workspace` is the path of its record */

    TREE_DONE, /* tree_result */

    TREE_CP, /* no tree_task: see proto/cp_messages.h */
};

enum {
    SYNC_PULL = 1 << 0,  /* otherwise the sync sends */
    SYNC_RESET = 1 << 1, /* the copy loses its own changes */
    SYNC_APART = 1 << 2, /* the workspace is :cow; for TREE_SERVE_COPY, no guest writes to the copy */
    SYNC_LAST = 1 << 3,  /* a pull after the guest's end: if all comes back, FOLDER_UNFETCHED is removed */
    SYNC_WHOLE = 1 << 4, /* what git ignores is copied too */
};

/* Beside the flags of hushbox_diff() and hushbox_apply(). */
enum {
    REVIEW_RUNNING = 1 << 16,
    REVIEW_RESTARTS = 1 << 17,   /* the run is a named sandbox's */
    REVIEW_IF_SHOWN = 1 << 18,   /* do nothing unless there has been a diff */
    REVIEW_NOTES_GIT = 1 << 19,  /* TREE_FIND_WORK gives the notes of workspace/review/git_notes.h as warnings */
    REVIEW_NAMES_HELD = 1 << 20, /* those follow the names of the held files, in one line */
};

/* The members are borrowed, but a get's caller must free the lists. A type ignores the fields that it does not use.
 * A review takes -1 for the folders that its run lacks. With `changes_fd`, the workspace is :cow. */
struct tree_task {
    enum tree_type type;
    const char *user;      /* the caller's name, for store/owners.h */
    const char *name;      /* the sandbox's, if it has one; for TREE_REMOVE, the folder's */
    uint32_t flags;        /* SYNC_ or REVIEW_ */
    struct strv caller;    /* as in the spec */
    const char *workspace; /* its real path; may be empty for a review */
    struct span settings;  /* for TREE_SYNC: path_rules_put(), and to send, value_mask_put() */
    int folder_fd;         /* the sandbox's; for TREE_REMOVE, the folder of folders */
    int workspace_fd;
    int changes_fd; /* the folder that has what the sandbox wrote */
    int input_fd, output_fd;
    int record_fd; /* the run's record, for any type; 0 or negative for none, and then -1 after a get */

    /* For TREE_SYNC. */
    const char *only;   /* if not empty, the one entry of the workspace that is copied */
    uint64_t values_id; /* differs from an earlier sync's if the brokered values may */

    struct strv paths; /* real: those that a review is about, or none for all */
};

void tree_task_put(struct message *out, const struct tree_task *task);
int tree_task_get(const struct message *message, struct reader *body, struct tree_task *out);

/* The answer to a tree_task. A zeroed result is empty. For TREE_UNDO, `due` is empty if nothing was done, and
 * `stranded` is a message about what could not be. */
struct tree_result {
    uint64_t layer_bytes; /* for TREE_COPY */
    struct strv notices, warnings;
    struct buf due, stranded; /* for TREE_FIND_WORK: texts that name the paths to apply, and those that cannot be */
    struct buf held, digest;  /* likewise: the held ones of both; and as for run_record_note_work() */
    struct buf git_excludes, git_stand_ins; /* for a TREE_SYNC that sends: see workspace/git/commit_guard.h */
};

#define AUTO_TREE_RESULT AUTO(tree_result_free)

void tree_result_free(struct tree_result *result);
void tree_result_put(struct buf *out, const struct tree_result *result);
/* Adds to `out`. May also fail with -ENOMEM. */
int tree_result_get(struct span body, struct tree_result *out);

/* Has a new helper do the task, and waits for that. `out` may be NULL. */
int tree_call(const struct tree_task *task, struct tree_result *out, struct error *error);

/*
 * The changes that a guest made to one shared folder, here called the workspace: what `diff` shows and `apply` writes.
 *
 * The guest's versions are in a layer above the workspace: a :cow layer, or a tree of held files. A review compares
 * that layer with the workspace and with what both started from, which the baseline or the notes say. It lists a change
 * for each path that differs. A change is due unless its `omission` says why it is left out. Finding the changes writes
 * nothing. Sync uses a review too, for files from another machine.
 */
#pragma once

#include "workspace/record/held.h"
#include "workspace/review/baseline.h"
#include "workspace/review/path_list.h"
#include "workspace/review/write_guard.h"

#define REVIEW_MAX_ENTRIES 2000000        /* paths that the layer has or deletes */
#define REVIEW_MAX_PATH_BYTES (256 * MIB) /* of all their names */
#define REVIEW_MAX_FILE_GIB 4             /* a larger one is left out */
#define REVIEW_MAX_TOTAL_GIB 64

/* Why a change is left out. */
enum omission {
    OMIT_NOTHING,
    OMIT_CONTROL,
    OMIT_HIDDEN,
    OMIT_SPECIAL,
    OMIT_MOUNT,
    OMIT_LARGE,
    OMIT_DEEP,
    OMIT_OCCUPIED,
    OMIT_CONFLICT,
    OMIT_KEPT,
    OMIT_INDEX,
    OMIT_HASH,
    OMIT_ALL_VALUES,
    OMIT_SOME_VALUES,
    OMIT_UNSEEN,
    OMIT_OUTDATED,
    OMIT_UNASKED, /* the command names other paths */
    OMIT_COUNT,
};

/* What a change does to the values in the host's file, if the guest has only a stand-in for that. */
enum change_values {
    VALUES_NONE,
    VALUES_KEPT,
    VALUES_LOST,
    VALUES_UNKNOWN, /* the host's file is not the one that the guest's stand-in was made from */
};

enum change_action {
    ACTION_NONE, /* the host needs nothing, but the baseline does */
    ACTION_ADD,
    ACTION_MODIFY, /* or a change of type */
    ACTION_DELETE,
};

struct change {
    char *path;
    struct stamp guest, host;
    struct digest digest; /* of the guest's file; computed only when needed */
    enum change_action action;
    enum omission omission;
    struct git_place place; /* of its folder */
    enum change_values values;
    struct rewrite *rewrite; /* NULL unless something else than the guest's bytes is to be written */
    size_t ignored_len;      /* how much of the path is the outermost thing that git ignores; or 0 */
    bool conflicts;
    bool is_control;
    bool is_partial;    /* some of it, or of what is in it, waits until it is named */
    bool is_whiteout;   /* in the layer, at this very path */
    bool is_opaque;     /* a folder through which the guest sees nothing of the host's */
    bool clears;        /* the baseline's paths below this one are gone, unless the layer has them */
    bool is_in_the_way; /* below a folder that becomes something else */
    bool is_implied;    /* a folder that comes or goes with the changes in it */
    bool is_drafted, is_done;
};

/* Takes the write guard's place for sync, which judges each change at the moment that it is written. */
struct change_gate {
    /* Returns 1 to have the change written in `dir_fd`, 0 after giving it an omission, or a negative errno. */
    int (*admit)(void *context, struct change *change, int dir_fd);
    void (*note_done)(void *context, const struct change *change, int dir_fd);
    void *context;
};

struct review {
    int sandbox_fd, workspace_fd;       /* borrowed */
    int layer_fd;                       /* negative if there is none */
    char name[SPEC_NAME_MAX_BYTES + 1]; /* the sandbox's; empty if it has none */
    uid_t uid;                          /* the owner of new files: the workspace's if the caller is root, else -1 */
    gid_t gid;
    bool is_held;       /* the layer is a tree of held files, and has no baseline */
    bool forces, folds; /* --force; and whether to find what git ignores */
    struct strv asked;  /* the paths that the command names, of which "" is all */
    bool is_selective;  /* only those are due */
    char *folder;       /* the workspace's path, as the run knew it */
    char *prefix;       /* goes before each path that is shown; NULL for none */
    struct held *held;  /* NULL if the run has no record */
    struct held_notes notes;
    uint64_t rewritten_bytes;
    bool spares_conflicts; /* conflicts are left out, and the rest is due */
    char draft_name[64];   /* starts the names of what this sandbox is writing, in any folder of the workspace */
    struct baseline baseline;
    struct write_guard write_guard;
    const struct change_gate *gate; /* or NULL */
    struct change *changes;         /* a folder comes before what is in it */
    size_t count;
    struct strv drafts; /* the paths of drafts that a killed apply has left */
};

#define AUTO_REVIEW AUTO(review_free)

static inline bool change_is_due(const struct change *change)
{
    return change->action != ACTION_NONE && !change->omission;
}

/* Whether the user can have the change written by naming it. */
static inline bool change_is_nameable(const struct change *change)
{
    return change->action != ACTION_NONE && (change->omission == OMIT_CONTROL || change->omission == OMIT_ALL_VALUES ||
                                             change->omission == OMIT_SOME_VALUES || change->omission == OMIT_UNSEEN);
}

/* Whether the change is only what every `git init` leaves among a repository's hooks, which git does not run. */
bool change_is_boilerplate(const struct change *change);

struct shown_path {
    char text[2 * PATH_MAX];
};

/* A path as the user is shown it: from the run's workspace, or in full if it lies outside. */
struct shown_path review_show_path(const struct review *review, const char *path);

/* Takes a zeroed review whose `layer_fd` is set. Call before entering a user namespace. Borrows from `task`. */
int review_init(struct review *review, const struct tree_task *task, struct error *error);
/* Fills `changes`. Call once `layer_fd` and `baseline` are set. */
int review_find_changes(struct review *review, struct error *error);
void review_free(struct review *review);
/* The error for a failure to `verb` a path. */
int review_fail(struct error *error, int code, const char *verb, const char *path);

/* Leaves out an index, or a change of its hash, by which the host's git could write outside its work tree. */
int review_guard_index(const struct review *review, struct change *change);

/* Whether a file of the workspace differs from the baseline's: 1, 0 or a negative errno. */
int review_host_has_changed(const struct review *review, const char *path);

/* Why a change is left out, for a message. */
const char *omission_reason(enum omission omission);
/* Adds a warning for each reason for which changes were left out. */
void review_list_omissions(const struct review *review, struct strv *warnings);

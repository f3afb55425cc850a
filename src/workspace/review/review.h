/*
 * The changes that a guest made to a :cow workspace: what `diff` shows and `apply` writes.
 *
 * The guest writes to a layer above the workspace. A review compares that layer with the workspace and the baseline,
 * and lists a change for each path that differs. A change is due unless the write guard or a limit leaves it out, which
 * its `omission` says. Finding the changes writes nothing. Sync uses a review too, for files from another machine.
 */
#pragma once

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
    OMIT_GIT,
    OMIT_HIDDEN,
    OMIT_SPECIAL,
    OMIT_MOUNT,
    OMIT_LARGE,
    OMIT_DEEP,
    OMIT_OCCUPIED,
    OMIT_CONFLICT,
    OMIT_KEPT,
    OMIT_COUNT,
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
    bool conflicts;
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

/* Takes a zeroed review whose `layer_fd` is set. Call before entering a user namespace. Borrows from `task`. */
int review_init(struct review *review, const struct tree_task *task, struct error *error);
/* Fills `changes`. Call once `layer_fd` and `baseline` are set. */
int review_find_changes(struct review *review, struct error *error);
void review_free(struct review *review);
/* The error for a failure to `verb` a path. */
int review_fail(struct error *error, int code, const char *verb, const char *path);

/* Whether a file of the workspace differs from the baseline's: 1, 0 or a negative errno. */
int review_host_has_changed(const struct review *review, const char *path);

/* Why a change is left out, for a message. */
const char *omission_reason(enum omission omission);
/* Adds a warning for each reason for which changes were left out. */
void review_list_omissions(const struct review *review, struct strv *warnings);

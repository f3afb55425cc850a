/* The changes that a guest made to a :cow workspace: what `diff` shows and `apply` writes. */
#pragma once

#include "workspace/review/attribute_proxy.h"
#include "workspace/review/baseline.h"
#include "workspace/review/path_list.h"
#include "workspace/review/write_guard.h"
#include "workspace/helper/requests.h"

#define REVIEW_MAX_ENTRIES 2000000        /* paths that the layer has or deletes */
#define REVIEW_MAX_PATH_BYTES (256 * MIB) /* of all their names */
#define REVIEW_MAX_FILE_GIB 4             /* a larger one is left out */
#define REVIEW_MAX_TOTAL_GIB 64

enum action {
    ACTION_NONE, /* the host needs nothing, but the baseline does */
    ACTION_ADD,
    ACTION_MODIFY, /* its type too */
    ACTION_DELETE,
};

struct change {
    char *path;
    struct stamp guest, host;
    struct digest digest; /* of the guest's, once it was needed */
    enum action action;
    enum omission omission;
    struct place place; /* of its folder */
    bool conflicts;
    bool is_whiteout;   /* the layer has one at this very path */
    bool is_opaque;     /* a folder through which the guest sees nothing of the host's */
    bool clears;        /* nothing that the baseline has below it remains, unless the layer has it */
    bool is_in_the_way; /* below a folder that becomes something else */
    bool is_implied;    /* a folder that comes or goes with the changes in it */
    bool is_drafted, is_done;
};

struct review {
    int sandbox_fd, workspace_fd, output_fd; /* borrowed */
    int layer_fd;                            /* negative if there is none */
    uint32_t flags;
    char name[SPEC_NAME_MAX_BYTES + 1]; /* the sandbox's; empty if it has none */
    uid_t uid;                          /* for what is made; -1 unless the caller is root, and then the workspace's */
    gid_t gid;
    struct attribute_proxy attributes;
    bool spares_conflicts; /* they are left out, and the rest is due */
    char draft_name[64];   /* starts the names of what this sandbox is writing, in any folder of the workspace */
    struct baseline baseline;
    struct write_guard write_guard;
    struct change *changes; /* a folder comes before what is in it */
    size_t count;
    struct strv drafts; /* those that an apply which was killed has left */
};

#define REVIEW_INIT \
    { \
        .layer_fd = -1 \
    }
#define AUTO_REVIEW AUTO(review_free)

static inline bool change_is_due(const struct change *change)
{
    return change->action != ACTION_NONE && !change->omission;
}

/* review.c: finds the changes, and writes nothing. */
int review_open(struct review *review, struct tree_request *request, struct error *error);
void review_free(struct review *review);
/* For one that is filled in by hand: scans it. `folder_fd` belongs to this sandbox alone, and names its drafts. */
int review_find_changes(struct review *review, int folder_fd, struct error *error);
/* Sets `uid` and `gid`. Before any user namespace is entered. */
int review_choose_owner(struct review *review, struct error *error);
/* Keeps others from the sandbox's baseline: a descriptor, or a negative errno. */
int review_lock(int sandbox_fd);
/* The error for a failure to `verb` a path. */
int review_fail(struct error *error, int code, const char *verb, const char *path);

/* scan.c */
int review_scan(struct review *review, struct error *error);
/* Whether a file of the workspace differs from the baseline's: 1, 0 or a negative errno. */
int review_host_has_changed(const struct review *review, const char *path);

/* write.c: all that it marks as done is on the disk. */
int review_write(struct review *review, struct error *error);
/* A guest's file that a power cut emptied after it was applied would count as a new change, and be applied too. */
int review_flush_layer(const struct review *review, struct error *error);

/* apply.c */
void review_list_omissions(const struct review *review, struct strv *warnings);

/* report.c: `flags` chooses the form. */
int review_report(const struct review *review, uint32_t flags, struct error *error);
const char *omission_reason(enum omission omission);

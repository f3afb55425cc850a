/* A guest, as the keeper sees it on any backend. */
#pragma once

#include "backend/backend.h"
#include "net/capture.h"
#include "proto/channel.h"
#include "proto/helper.h"
#include "store/run_record.h"
#include "workspace/paths/rules.h"

struct guest {
    const struct spec *spec;
    /* The spec's backend, unless the start finds that a backend on another machine confines the guest. */
    const struct backend *confined_by;
    int folders_fd; /* the store's folder of folders, if the spec has storage; borrowed */
    int data_fd;    /* where the guest writes: its folder in the store, or its disk; borrowed */
    bool has_disk;
    bool is_fleeting;             /* a named sandbox that is removed when it ends */
    struct spec_storage *storage; /* the spec's, for a backend whose image is elsewhere to fill in at its start */
    struct spec former; /* only `secrets`: brokered values that were replaced or revoked, and may still be valid */

    /* Filled in by the backend's plan(). */
    uid_t uid; /* of the user who runs the commands, as the guest sees it */
    gid_t gid;
    char home[PATH_MAX];
    char folder[PATH_MAX]; /* where a command starts */
    struct strv variables; /* that this backend's set-up calls for */
    /* A file view makes up the files of workspace/git/commit_guard.h. A guest with a copy is given these two. */
    bool has_view;
    struct buf git_excludes, git_stand_ins;
    struct path_rules rules;  /* for the host's files that it is given; their `shares` are those of the file view */
    size_t status_file_count; /* how many of the last `hidden` in the rules are those of execs */

    struct run_record record; /* begun by the keeper, between plan() and start() */

    /* Filled in by the backend's start(). */
    struct helper view; /* the server of backend/view_server.h, if the guest has one */
    int channel_fd;
    struct capture capture;
    bool is_tunnelled;  /* the network crosses the channel, so the backend sets only `redirect_errno` in `capture` */
    bool caches_writes; /* the guest needs a FRAME_HALT before it ends, or its last writes are lost */
    uint64_t told_memory_kills;
    bool has_one_id;
    const char *instance_name; /* what the guest is called where it runs, such as its pod; the backend's, or NULL */
    struct strv protected;     /* ranges that the backend adds to the spec's */
    bool takes_promises;       /* FRAME_PROMISE works in this guest */
    int attention_fd;          /* readable when the backend's attend() has work; or -1 */
    uint64_t attention_interval_ms; /* how often to call attend() regardless; or 0 */

    /* Messages for the caller. The keeper sends them, and empties the lists. */
    struct strv notices, warnings;
    /* For a notice that cannot wait until the start is over. */
    void (*tell)(void *teller, const char *text);
    void *teller;

    struct guest_copies *copies; /* of backend/remote/workspace_copy.h; NULL unless the backend's sync() has work */
    void *state;                 /* the backend's */
};

void guest_init(struct guest *guest, const struct spec *spec);
void guest_free(struct guest *guest);

static inline bool guest_has(const struct guest *guest, enum backend_capability capability)
{
    return backend_has(guest->confined_by, capability);
}

/* Refuses rules that this guest's network cannot carry. */
int guest_check_rules(const struct guest *guest, const struct policy *policy, struct error *error);

/*
 * The public struct hushbox_sandbox, and a named sandbox's life: making it, finding its keeper, starting, stopping and
 * removing it. A name can be reused, so a sandbox is known by its folder. store/folder.h describes the locks.
 */
#pragma once

#include "backend/backend.h"
#include "lib/launch.h"

struct hushbox_sandbox {
    struct hushbox_spec *caller; /* has no options; says where the store is, who listens, and under what grant */
    char name[SPEC_NAME_MAX_BYTES + 1];
    char folder[FOLDER_NAME_BYTES + 1];
    int folder_fd;
    struct helper keeper; /* connected only while this handle owns the sandbox */
};

/* Opens the store, and reads the sandbox's record into a zeroed `item`. `holds` may be NULL. */
int sandbox_read(const struct hushbox_sandbox *sandbox, struct store *store, struct item *item, struct fds *holds,
                 struct error *error);
/* Takes the sandbox's LOCK_CHANGING. Returns a descriptor, or a negative errno. */
int sandbox_lock(const struct hushbox_sandbox *sandbox, struct error *error);
/* Under LOCK_CHANGING: 1 if the sandbox runs, else 0. Waits for a keeper that a killed caller left half started. */
int sandbox_settle(const struct hushbox_sandbox *sandbox, struct error *error);
bool sandbox_is_running(const struct hushbox_sandbox *sandbox);
/* Compiles what stored_get() has read. The config file was merged when the sandbox was made, and is not read again. */
int sandbox_compile(const struct item *item, struct hushbox_spec *handle, struct error *error);
/* The stored options of the sandbox with that name, compiled. The caller frees `*out` after a failure too. */
int sandbox_read_spec(const struct hushbox_spec *caller, const char *name, struct hushbox_spec **out,
                      struct error *error);
/* Connects `out` to the sandbox's keeper. -ESRCH if the sandbox is not running. */
int sandbox_connect(const struct hushbox_sandbox *sandbox, struct helper *out, struct error *error);

/* Whether a start for the files reads the brokered values, by which `cp` tells the host's files that have them. */
enum files_values {
    FILES_WITHOUT_VALUES,
    FILES_WANT_VALUES, /* if they can be read */
    FILES_NEED_VALUES,
};

/* Under LOCK_CHANGING: starts a stopped sandbox for its files alone, for as long as `launch` lives. */
int sandbox_start_for_files(const struct hushbox_sandbox *sandbox, enum files_values values, struct launch *launch,
                            struct error *error);
/* Has the other machine make the snapshot, for a backend with BACKEND_USES_REMOTE_STORE. */
int sandbox_snapshot_remotely(const struct backend *backend, const struct hushbox_sandbox *sandbox, const char *name,
                              struct error *error);
/* Removes whatever another machine has of a stopped sandbox. With `forces`, a failure is only a warning. */
int sandbox_remove_remotely(const struct hushbox_spec *caller, const char *name, const char *folder, int folder_fd,
                            bool forces, struct error *error);
/* hushbox_sandbox_free(), for AUTO(). */
void sandbox_drop(struct hushbox_sandbox **sandbox);

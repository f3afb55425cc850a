/*
 * A backend confines a guest: it starts the agent, and returns a byte stream to the agent. Each backend is one folder,
 * is named in backend/list.h, and has up to three parts:
 *
 *     the caller's half   this file             in libhushbox: options, and what outlasts a guest
 *     the keeper's half   backend/keeper.h      plans, starts and ends a guest
 *     the guest's part    backend/agent_main.h  in the agent
 *
 * Code outside backend/ never asks which backend it has. It asks for a capability, or calls a function of one half.
 */
#pragma once

#include "backend/list.h"
#include "spec/spec.h"

enum backend_capability {
    /* The guest's processes, image, volumes and disk are on another machine. */
    BACKEND_RUNS_REMOTELY = 1 << 0,
    /* Hands the sandbox to another hushbox, which has the layers and snapshots, and gets --backend and its options. */
    BACKEND_USES_REMOTE_STORE = 1 << 1,
    /* Fetches an image by itself, so the store has no layers for the guest, only the changes that were saved. */
    BACKEND_PULLS_IMAGES = 1 << 2,
    /* Runs programs of the caller's, so the keeper needs the spec's `source_environment`. */
    BACKEND_NEEDS_ENVIRONMENT = 1 << 3,
    /* Without --pids, a guest has SPEC_DEFAULT_PIDS. */
    BACKEND_LIMITS_PROCESSES = 1 << 4,

    /* Test the capabilities below with guest_has(), as a backend on another machine may confine the guest. */

    /* Cannot learn an image's entrypoint or command. */
    BACKEND_NEEDS_COMMAND = 1 << 5,
    /* The agent starts as the guest's user, and cannot become another. */
    BACKEND_NEEDS_ONE_USER = 1 << 6,
    /* Cannot learn where a datagram was going, and so relays no UDP but DNS. */
    BACKEND_NEEDS_TCP = 1 << 7,
    /* Sets the guest up without privilege: root keeps the top folder of each volume, and the system's trust store. */
    BACKEND_SETS_UP_UNPRIVILEGED = 1 << 8,
};

/* A backend's own words, for messages. Each is NULL where it does not apply. */
struct backend_wording {
    const char *guest;       /* for a backend with options of its own: what the options are for, such as "a VM" */
    const char *saved_files; /* BACKEND_PULLS_IMAGES: what the backend's snapshots are */
    const char *no_command;  /* BACKEND_NEEDS_COMMAND: the refusal of a run that names none */
    const char *other_user;  /* BACKEND_NEEDS_ONE_USER: the refusal of -u in an exec */
    const char *no_udp;      /* BACKEND_NEEDS_TCP: the cause and the cure, for a udp: rule */
    const char *no_redirect; /* the warning if connections are not redirected, where that weakens the confinement */
};

/* For notices of long work. */
struct backend_listener {
    void (*hear)(const void *context, const char *notice);
    const void *context;
};

/* A named sandbox, which need not be running. */
struct backend_sandbox {
    const struct spec *spec; /* from its record, compiled; with BACKEND_NEEDS_ENVIRONMENT, also `source_environment` */
    const struct strv *caller; /* a spec's `caller`, from the current process */
    const char *folder;        /* the name of the sandbox's folder in the store */
    int folder_fd;
};

/* What a backend is, and the caller's half. A member may be NULL unless a capability calls for it. */
struct backend {
    const char *name;
    unsigned capabilities;
    struct backend_wording wording;

    /* For a backend that --backend does not name: whether the spec has the option that chooses the backend. */
    bool (*is_chosen)(const struct spec *spec);
    /* Checks the value of a row with parse_by_backend (spec/option_list.h). Accepts other backends' options. */
    int (*check_option)(enum option_id id, struct span value, struct error *error);
    /* What `inspect` shows for an option of this backend that was not given; or NULL. */
    const char *(*default_option)(enum option_id id);
    /* Adds the paths of the files with which the backend logs in somewhere, so that no guest reads them. */
    void (*list_login_files)(const struct spec *spec, struct strv *out);

    /* Before each start: makes what the backend's guests share, such as a VM's template, if it is missing. */
    int (*prepare)(const struct spec *spec, const struct backend_listener *listener, struct error *error);
    /* Makes anew what prepare() makes, at the user's wish. `kernel` is a path, or empty. */
    int (*set_up)(const struct spec *spec, const char *kernel, const struct backend_listener *listener,
                  struct error *error);

    /* BACKEND_PULLS_IMAGES: the value of the field "scope" in the records of its sandboxes and snapshots. */
    const char *scope;
    /* BACKEND_PULLS_IMAGES: gives a snapshot's folder the last save of a sandbox, which replaces all earlier layers. */
    int (*copy_saved_files)(int data_fd, int snapshot_fd, uint64_t *bytes, struct error *error);

    /* BACKEND_USES_REMOTE_STORE: the remote store names a sandbox by this prefix and the name of its local folder. */
    const char *remote_name_prefix;
    /* BACKEND_USES_REMOTE_STORE: makes a snapshot in the remote store. The guest is paused. */
    int (*snapshot)(const struct backend_sandbox *sandbox, const char *name, struct error *error);

    /* BACKEND_RUNS_REMOTELY: a file in a named sandbox's folder, once another machine may hold part of the sandbox. */
    const char *mark;
    /* BACKEND_RUNS_REMOTELY: removes all that the other machine has of a stopped sandbox. */
    int (*remove)(const struct backend_sandbox *sandbox, struct error *error);
    /* For a sandbox that is forgotten although remove() failed: adds to `why` what stays behind. */
    void (*name_remains)(const char *folder, struct error *why);
};

#define DECLARE_BACKEND(name) extern const struct backend name##_backend;
BACKENDS(DECLARE_BACKEND, DECLARE_BACKEND)

/* The backend at `index` in backend/list.h, or NULL past the last. */
const struct backend *backend_at(size_t index);
/* The backend that --backend calls `name`, or NULL. A NULL `name` gives the default. */
const struct backend *backend_named(const char *name);
/* Never NULL: spec_compile() refuses an unknown name. */
const struct backend *backend_of_spec(const struct spec *spec);
/* The backend that has left its `mark` in a named sandbox's folder, or NULL. `folder_fd` may be negative. */
const struct backend *backend_of_folder(int folder_fd);
/* The backend that saved the files of a record with that "scope", or NULL. */
const struct backend *backend_of_scope(const char *scope);

/* `backend` may be NULL. */
static inline bool backend_has(const struct backend *backend, enum backend_capability capability)
{
    return backend && (backend->capabilities & capability);
}

/* Refuses the files of the record `name` unless the backend can start from them. `scope` may be NULL. */
int backend_check_scope(const struct backend *backend, const char *name, const char *scope, struct error *error);
/* What `inspect` shows for an option that was not given, where --backend was `name`; or NULL. */
const char *backend_default_option(const char *name, enum option_id id);
/* Calls the set_up() of each backend that has one. */
int backend_set_up(const struct spec *spec, const char *kernel, const struct backend_listener *listener,
                   struct error *error);

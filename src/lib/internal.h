/* What the files of the library share. */
#pragma once

#include "proto/control.h"
#include "proto/helper.h"
#include "store/item.h"

#define KEEPER_HELPER "hushbox-keeper"

struct listener {
    hushbox_listener *hear;
    void *context;
};

struct hushbox_spec {
    struct spec spec;
    enum {
        SPEC_OPEN,
        SPEC_COMPILED,
        SPEC_RESOLVED,
        SPEC_BROKEN
    } stage;
    struct strv given;       /* NAME=VALUE, from hushbox_spec_give() */
    struct strv retired;     /* of a stored sandbox: the variables, and the paths, where secrets once came from */
    struct strv passing;     /* the same: the items of its options that count only until it stops */
    struct strv env_texts;   /* of each of its env files, once read; a pipe gives its text only once */
    struct strv unbound;     /* placeholder.NAME=TEXT, for its env files' other credentials */
    struct strv env_flags;   /* NAME=VALUE, from -e */
    bool has_unusable_proxy; /* in a variable, which was passed over as nothing would go through it */
    struct listener listener;

    const struct hushbox_spec *grant; /* borrowed; NULL unless this is a request */
    unsigned grant_flags;
    struct strv taken; /* the grant's secrets that it names whole */
    bool is_sealed;    /* it is, or was, a request: its values are only those that are given */
};

struct hushbox_sandbox {
    struct hushbox_spec *caller; /* has no options; says where the store is, who listens, and under what grant */
    char name[SPEC_NAME_MAX_BYTES + 1];
    char folder[FOLDER_NAME_BYTES + 1];
    int folder_fd;
    struct helper keeper; /* connected only while this handle owns the sandbox */
};

_Static_assert(sizeof(struct hushbox_error) == sizeof(struct error), "the public error is the inner one");

static inline struct error *inner(struct hushbox_error *error)
{
    return (struct error *)error;
}

/* spec.c */
#define AUTO_HANDLE AUTO(lib_free_spec)
int lib_new_spec(struct hushbox_spec **out, struct error *error);
void lib_free_spec(struct hushbox_spec **handle);
/* Reads the config file and compiles, but reads no value. */
int lib_compile(struct hushbox_spec *handle, struct error *error);
/* Compiles, and reads the values as `flags` says. */
int lib_resolve(struct hushbox_spec *handle, unsigned flags, struct error *error);
/* Opens the store of a caller that has no spec. */
int lib_open_store(struct store *out, struct error *error);
int lib_check_open(const struct hushbox_spec *handle, struct error *error);
/* Hands a buffer's text to the caller. */
int lib_give_text(struct buf *text, char **out, struct error *error);
PRINTF(3) void lib_tell(const struct hushbox_spec *handle, enum hushbox_event_kind kind, const char *format, ...);

/* values.c: reads the variables, secrets and proxy of a compiled spec. A dry run checks what it can and keeps none. */
enum {
    VALUES_FOR_PULL = 1 << 16,
    VALUES_NONE = 1 << 17, /* reads nothing, but still hides the files that have values */
};
/* Appends the file's entries as NAME=VALUE, with nothing expanded, and leaves its decoded text in `text`. */
int values_read_env_file(const char *path, struct strv *entries, struct buf *text, struct error *error);
/* `only`, unless NULL, names the secrets to read; nothing else is then read. */
int values_resolve(struct hushbox_spec *handle, unsigned flags, const struct strv *only, struct error *error);

/* environment.c: for a spec whose secrets have been read. */
/* `masked_texts` gets each env file as the guest is to read it. */
int environment_give(struct hushbox_spec *handle, struct strv *masked_texts, struct error *error);
/* For an exec, which was resolved before its sandbox's secrets were known. `sandbox` is the stored spec, compiled. */
int environment_give_again(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct error *error);
/* Whether every guest gets that variable of the caller's. */
bool environment_is_inherited(struct span name);

/* hiding.c */
/* Keeps a variable or a file from every later guest. A failure sticks to `handle->retired`. */
void hiding_retire(struct hushbox_spec *handle, struct span name_or_path);
/* The same for the source of a "secret-from" item. */
void hiding_retire_source(struct hushbox_spec *handle, const char *item);
bool hiding_is_retired(const struct hushbox_spec *handle, struct span name_or_path);
/* A name such as /dev/stdin means something only in this process. */
bool hiding_is_own_name(const char *path);
/* Such as /dev/stdin and /dev/fd/63, which are something else in the next command. */
bool hiding_is_descriptor(const char *path);
/* The keeper hides a file: source by its name, but cannot tell what is behind one of our descriptors. */
int hiding_add_descriptor(struct hushbox_spec *handle, const struct spec_secret *secret, struct error *error);
/* Makes the stand-ins for env files and retired files. `texts` has each env file masked, or none if none was read. */
int hiding_add_sources(struct hushbox_spec *handle, const struct strv *texts, struct error *error);
/* Adds the files that a compiled spec's brokered values come from, or once came from. */
int hiding_list_files(const struct hushbox_spec *handle, struct strv *out);

/* grant.c: for a spec that has a grant. */
/* Merges the grant in, compiles, and checks the result. `stored` is its record, if it is being started again. */
int grant_compile(struct hushbox_spec *handle, const struct item *stored, struct error *error);
int grant_limit_exec(struct hushbox_spec *handle, struct error *error);

/* grant_check.c: each gives -EPERM for what is beyond the grant. */
#define forbid(error, ...) error_report(error, -EPERM, __VA_ARGS__)
/* Before the grant is merged in. */
int grant_check_keys(const struct hushbox_spec *handle, struct error *error);
/* Both once it is compiled. */
int grant_check(const struct hushbox_spec *handle, struct error *error);
int grant_check_exec(const struct hushbox_spec *handle, struct error *error);
/* Once it has its layers. Passes a spec that has no grant. */
int grant_check_root(const struct hushbox_spec *handle, struct error *error);

/* launch.c: starts a keeper. It is a program of its own, because the caller may have threads. */
struct launch {
    uint32_t flags; /* LAUNCH_ */
    struct hushbox_start_options options;
    int streams[3]; /* ours, with LAUNCH_STREAMS */
    int status_fd;  /* ours too, for when the keeper cannot write it */
    int folder_fd;  /* of a new named sandbox */
    struct helper keeper;
};

#define LAUNCH_INIT(launch_flags) \
    { \
        .flags = (launch_flags), .streams = { -1, -1, -1 }, .status_fd = -1, .folder_fd = -1, \
        .keeper = HELPER_INIT(KEEPER_HELPER) \
    }
#define AUTO_LAUNCH AUTO(launch_free)

/* Ends its sandbox unless that is detached, and waits until nothing of it is left. */
void launch_free(struct launch *launch);
/* Sends a spec, and waits for the answer. Events that come first go to the spec's listener. */
int launch_ask(struct helper *keeper, const struct hushbox_spec *handle, struct message *request,
               struct message *answer, struct error *error);
/* Makes the launch's streams, if it has any. `out` then refers to the keeper's ends in `theirs`, which is empty before.
 */
int launch_describe(struct launch *launch, struct fds *theirs, struct control_launch *out, struct error *error);
/* A sandbox that is not yet in the store. With a "name" it is put there. */
int launch_new(struct hushbox_spec *handle, struct launch *launch, struct error *error);
/* One that is, and is stopped. The caller has its LOCK_CHANGING, and has resolved `handle` from `item`. */
int launch_stored(struct hushbox_spec *handle, struct store *store, const struct item *item, struct launch *launch,
                  struct error *error);

/* process.c: takes over the launch. */
int process_exec(struct hushbox_sandbox *sandbox, struct hushbox_spec *handle, struct launch *launch,
                 struct hushbox_process **out, struct error *error);

/* stored_spec.c: a named sandbox's spec, as the fields of its record. */
/* Adds the fields that describe an image or a snapshot, and no others. */
void stored_copy_image(const struct strv *fields, struct strv *out);
/* Refuses a resolved spec whose record would have a credential. */
int stored_check(const struct hushbox_spec *handle, struct error *error);
int stored_put(const struct hushbox_spec *handle, uint32_t launch_flags, struct strv *fields, struct error *error);
/* Into a new handle, which is not yet compiled. */
int stored_get(const struct item *item, struct hushbox_spec *out, struct error *error);
/* Adds the sources that its last start was given, and whether that had an unusable proxy. */
int stored_get_passing(const struct item *item, struct hushbox_spec *out, struct error *error);
/* Brings a record up to date with a start, and leaves its options as they are. `handle` is resolved. */
int stored_note_start(const struct hushbox_spec *handle, struct store *store, struct item *item, struct error *error);
/* Once it is compiled. */
int stored_get_placeholders(const struct item *item, struct spec *spec, struct error *error);
uint32_t stored_launch_flags(const struct item *item);
/* Appends one option's values. */
void stored_option(const struct item *item, enum option_id id, struct strv *out);

/* sandbox.c */
/* Opens the store, and reads the sandbox's record into a zeroed `item`. `holds` may be NULL. */
int sandbox_read(const struct hushbox_sandbox *sandbox, struct store *store, struct item *item, struct fds *holds,
                 struct error *error);
/* Its LOCK_CHANGING: a descriptor, or a negative errno. */
int sandbox_lock(const struct hushbox_sandbox *sandbox, struct error *error);
/* For one who has that lock: 1 if it runs, else 0. It waits for a keeper that a killed caller left half started. */
int sandbox_settle(const struct hushbox_sandbox *sandbox, struct error *error);
bool sandbox_is_running(const struct hushbox_sandbox *sandbox);
/* For what stored_get() has read. The config file was merged when the sandbox was made, and is not read again. */
int sandbox_compile(const struct item *item, struct hushbox_spec *handle, struct error *error);
/* The stored options of the sandbox with that name, compiled. The caller frees `*out` after a failure too. */
int sandbox_read_spec(const struct hushbox_spec *caller, const char *name, struct hushbox_spec **out,
                      struct error *error);
/* -ESRCH if it is not running. */
int sandbox_connect(const struct hushbox_sandbox *sandbox, struct helper *out, struct error *error);
/* Starts a stopped one for its files alone, for as long as `launch` lives. The caller has its LOCK_CHANGING. */
int sandbox_start_for_files(const struct hushbox_sandbox *sandbox, struct launch *launch, struct error *error);

/* builtin.c: one of the agent's own commands. */
struct builtin {
    struct launch files_only;
    int lock_fd;
    struct hushbox_process *process;
    int in_fd, out_fd, error_fd;
};

#define BUILTIN_INIT \
    { \
        .files_only = LAUNCH_INIT(LAUNCH_FILES_ONLY), .lock_fd = -1, .in_fd = -1, .out_fd = -1, .error_fd = -1 \
    }
#define AUTO_BUILTIN AUTO(builtin_free)

/* `words` ends with NULL. If `may_start`, a stopped sandbox is started for its files meanwhile. */
int builtin_start(struct builtin *builtin, struct hushbox_sandbox *sandbox, const char *const *words, bool may_start,
                  struct error *error);
/* Waits for its end, unless `r` is a failure of our own. A broken pipe is only the result of its failure. */
int builtin_finish(struct builtin *builtin, int r, struct error *error);
void builtin_free(struct builtin *builtin);

/* images.c */
/* Fills a zeroed `out`. `holds`, unless NULL, gets a hold on each layer, which a prune then leaves in place. */
int images_pull(const struct hushbox_spec *handle, struct store *store, const char *reference, struct item *out,
                struct fds *holds, struct error *error);

/* volumes.c: a descriptor that keeps it from being removed, or a negative errno. Makes it if need be. */
int volumes_hold(const struct spec *spec, const char *name, struct error *error);
int volumes_remove(const char *name, struct error *error);
int volumes_list(unsigned flags, struct buf *out, struct error *error);

/*
 * The public struct hushbox_spec, which the library calls a handle: a struct spec, and what only its caller knows.
 *
 * A handle goes through its stages once, and never back:
 *
 *   open      takes options, a command, given values and a grant
 *   compiled  the config file or the grant is merged in, and the options are checked together; no value is read yet
 *   resolved  the secrets, the variables and the proxy's login have been read
 *
 * A failure on the way leaves the handle broken, and good only for freeing.
 */
#pragma once

#include "spec/spec.h"
#include "store/store.h"

struct handle_listener {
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
    struct strv retired;     /* the variables and paths that secrets once came from, which no guest may read */
    struct strv passing;     /* the items of options that one start added, which count until the sandbox stops */
    struct strv env_texts;   /* the text of each env file, kept because a pipe can be read only once */
    struct strv unbound;     /* placeholder.NAME=TEXT, for credentials in env files that no --secret names */
    struct strv env_flags;   /* NAME=VALUE, from -e */
    bool has_unusable_proxy; /* a proxy variable is invalid, and was ignored because no rule would use a proxy */
    struct handle_listener listener;

    const struct hushbox_spec *grant; /* borrowed; NULL unless this is a request */
    unsigned grant_flags;
    struct strv taken; /* the names from hushbox_spec_take_secret() */
    bool is_sealed;    /* is or was a request, so values come from `given` and never from the caller's environment */
};

#define AUTO_HANDLE AUTO(handle_free)

_Static_assert(sizeof(struct hushbox_error) == sizeof(struct error), "the public error is the inner one");

static inline struct error *inner(struct hushbox_error *error)
{
    return (struct error *)error;
}

int handle_new(struct hushbox_spec **out, struct error *error);
void handle_free(struct hushbox_spec **handle);
/* Refuses a handle that is past the open stage. */
int handle_check_open(const struct hushbox_spec *handle, struct error *error);
/* As hushbox_spec_load(). Clear `names_line` if the text is not as its author wrote it, so a line would mislead. */
int handle_load(struct hushbox_spec *handle, const char *text, bool names_line, struct error *error);
/* Each of these two does nothing for a handle that has reached its stage. `flags` are as for values_resolve(). */
int handle_compile(struct hushbox_spec *handle, struct error *error);
int handle_resolve(struct hushbox_spec *handle, unsigned flags, struct error *error);
/* Refuses a target that strangers share, and tells `told`, which may be NULL, of targets that other rules narrow. */
int handle_review_targets(const struct hushbox_spec *told, const struct policy *policy, struct error *error);
/* Sends an event to the handle's listener. `handle` may be NULL. */
PRINTF(3) void handle_notify(const struct hushbox_spec *handle, enum hushbox_event_kind kind, const char *format, ...);

/* Opens the store for a call that takes no spec. */
int lib_open_store(struct store *out, struct error *error);
/* Hands a buffer's text to the library's caller, who frees it. */
int lib_give_text(struct buf *text, char **out, struct error *error);

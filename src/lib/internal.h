/* What the files of the library share. */
#pragma once

#include "base/message.h"
#include "base/process.h"
#include "spec/spec.h"

struct hushbox_spec {
    struct spec spec;
    enum {
        SPEC_OPEN,
        SPEC_COMPILED,
        SPEC_RESOLVED,
        SPEC_BROKEN
    } stage;
};

_Static_assert(sizeof(struct hushbox_error) == sizeof(struct error), "the public error is the inner one");

static inline struct error *inner(struct hushbox_error *error)
{
    return (struct error *)error;
}

/* spec.c: reads the config file and compiles, but reads no value. */
int lib_compile(struct hushbox_spec *handle, struct error *error);
/* Hands a buffer's text to the caller. */
int lib_give_text(struct buf *text, char **out, struct error *error);

/* values.c: reads the variables, secrets and proxy of a compiled spec. A dry run checks what it can and keeps none. */
int values_resolve(struct spec *spec, bool wipe_environment, struct error *error);
/* source.c: reads a file:, fd: or cmd: source. A command does not get the variables named in `withheld`. */
int source_read(const struct spec_secret *secret, const struct strv *withheld, struct buf *out, struct error *error);

/* keeper.c */
struct keeper {
    struct process process;
    int fd;
};

/* Starts a keeper, sends the request, and waits for an answer other than a refusal. */
int keeper_ask(struct keeper *keeper, const struct spec *spec, struct message *request, struct message *answer,
               struct error *error);
/* Ends its sandbox, if any, and waits until nothing of it is left. */
void keeper_close(struct keeper *keeper);

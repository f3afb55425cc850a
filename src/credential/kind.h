/*
 * What the library and the keeper do differently for each kind of credential. spec/secret_kind.h lists the kinds, and
 * credential/hook.h is their part in the gateway. This part is linked into libhushbox, so it may use no other library.
 */
#pragma once

#include "spec/secret_value.h"

/* How a kind gives things to a guest. The keeper fills this in, and notices any failure itself. */
struct credential_guest {
    void (*set_variable)(const void *context, const char *name, const char *value);
    /* Writes a file in the guest's folder of secrets. Unless NULL, `path_variable` is set to the file's path. */
    void (*write_file)(const void *context, const char *name, struct span content, const char *path_variable);
    const void *context;
};

/* All members but `description` may be NULL. */
struct credential_kind {
    const char *description; /* for --dry-run, where the secret's targets follow */
    bool shows_items;        /* there, the items of its option come before the targets */
    bool keeps_bytes; /* the value is a file's content, so no encoding is undone and inner lines keep their ends */

    /* The secret's name is `name`, or what `name_item` makes of an item of the option, or else the item's first word.
     */
    const char *name;
    void (*name_item)(struct span item, struct secret_name *out);
    /* A second variable for the secret. The caller's is read before that of the name, and the guest has both. */
    const char *alias;
    /* Goes with `alias`: gives the value, as a cmd: source would, if no source is named and no variable is set. */
    const char *fallback_command;
    const char *usual_command; /* the cmd: source to suggest when the secret's variable is not set */
    /* Gives the secret the targets and the source that an item of its option names. Does no I/O. */
    int (*declare)(struct spec *spec, struct spec_secret *secret, struct span item, struct error *error);
    /* For a kind that shares an earlier kind's option: whether the name, the targets or the value show it to be one. */
    bool (*recognise)(const struct spec *spec, const struct spec_secret *secret, struct span value);

    /* For a kind that has no source: gives the value, from what the spec knows of the caller. */
    int (*find)(const struct spec *spec, const struct spec_secret *secret, struct buf *out, struct error *error);
    /*
     * Adds to `value` what belongs with it, from other variables of the caller's. `places` ends with NULL, and has
     * lists of NAME=VALUE in the order in which a secret's own variable is sought. A refresh does not call this.
     */
    int (*gather)(const struct spec *spec, const struct spec_secret *secret, const struct strv *const *places,
                  struct buf *value, struct error *error);
    /* Returns the part of a source's output that is the value. */
    struct span (*trim)(const struct spec_secret *secret, struct span value);
    /* Refuses a value that the kind cannot use. The value is trimmed, and not empty. */
    int (*check)(const struct spec_secret *secret, struct span value, struct error *error);
    /* `*out` must pass placeholder_is_valid(); the caller frees it. By default, it is not like the value. */
    int (*make_placeholder)(const struct secret *value, char **out);
    /* Adds the parts and facts of `secret->value`, or refuses it. The secret has its placeholder by now. */
    int (*split)(const struct spec *spec, struct spec_secret *secret, struct error *error);
    /* After `split`: writes a warning if the guest will probably be unable to use the secret. */
    void (*warn)(const struct spec *spec, const struct spec_secret *secret, struct buf *out);

    /* Called at the start and after each update. The keeper may have wiped `secret->value` since the last call. */
    void (*give)(const struct spec_secret *secret, const struct credential_guest *guest);
    /* Takes back the files that `give` wrote. Variables cannot be set here. */
    void (*revoke)(const struct spec_secret *secret, const struct credential_guest *guest);
};

#define CREDENTIAL_DECLARE_KIND(name, ...) extern const struct credential_kind name##_kind;
SECRET_KINDS(CREDENTIAL_DECLARE_KIND)

const struct credential_kind *credential_kind_of(const struct spec_secret *secret);
/* The kind that a secret has with this value, which is as its source gave it. */
enum secret_kind credential_recognise(const struct spec *spec, const struct spec_secret *secret, struct span value);

/*
 * Reads a compiled spec's secrets, variables and proxy from the caller, and keeps the values from the guest and from
 * the programs that run on the host. A dry run checks what it can without side effects, and keeps no value.
 *
 * The guest gets a stand-in for each file that values come from: an empty file, or an env file with placeholders. A
 * variable or a file that a secret no longer comes from may still hold the value. Such a source is retired: it goes
 * into the sandbox's record, and stays hidden at every later start.
 */
#pragma once

#include "lib/handle.h"

/* Flags that go beside HUSHBOX_WIPE_ENVIRONMENT. */
enum {
    VALUES_FOR_PULL = 1 << 16,
    VALUES_NONE = 1 << 17, /* reads nothing, but still hides the files that have values */
};

/* `only`, unless NULL, names the secrets that an update reads; nothing else is then read. */
int values_resolve(struct hushbox_spec *handle, unsigned flags, const struct strv *only, struct error *error);
/* Masks an exec's env files again, once the sandbox's secrets are known. `sandbox` is the stored spec, compiled. */
int values_mask_again(struct hushbox_spec *handle, const struct hushbox_spec *sandbox, struct error *error);

/* Retires a variable or a file. A failure sticks to `handle->retired`. */
void values_retire(struct hushbox_spec *handle, struct span name_or_path);
/* Retires the source in an item of --secret-from. */
void values_retire_source(struct hushbox_spec *handle, const char *item);
/* Adds the files that a compiled spec's brokered values come from, or once came from. */
int values_list_source_files(const struct hushbox_spec *handle, struct strv *out);
/* Whether a path is below /dev or /proc, where a name such as /dev/stdin means something only in this process. */
bool values_is_process_path(const char *path);

/*
 * Reads a compiled spec's secrets, env files and proxy from the caller, and keeps their values out of the environments
 * of the programs that run on the host. A dry run checks what it can without side effects, and keeps no value.
 */
#pragma once

#include "lib/handle.h"

/* These go beside HUSHBOX_WIPE_ENVIRONMENT. */
enum {
    VALUES_FOR_PULL = 1 << 16,
    VALUES_NONE = 1 << 17, /* reads nothing, but still hides the files that have values */
};

/* `only`, unless NULL, names the secrets to read; nothing else is then read. */
int values_resolve(struct hushbox_spec *handle, unsigned flags, const struct strv *only, struct error *error);
/* Appends the file's entries as NAME=VALUE, with nothing expanded, and leaves its decoded text in `text`. */
int values_read_env_file(const char *path, struct strv *entries, struct buf *text, struct error *error);

/* The folder where hushbox keeps things between runs. Every `out` holds PATH_MAX bytes. */
#pragma once

#include "spec/spec.h"

#define STATE_VOLUMES "volumes"
#define STATE_IDENTITY_BYTES 64

/* Finds the state folder: $HUSHBOX_HOME, else hushbox in the XDG data folder. False without a home. Makes nothing. */
bool state_locate(const struct spec *spec, char *out);
/* A folder below the state folder. With `make`, it is created with mode 0700. */
int state_folder(const struct spec *spec, const char *relative, bool make, char *out, struct error *error);
/* The folder that a guest sees of a named volume. */
int state_volume(const struct spec *spec, const char *name, bool make, char *out, struct error *error);
/* The folder beside a named volume that has the placeholders which its guests were given. It is made if need be. */
int state_placeholders(const struct spec *spec, const char *volume, char *out, struct error *error);
/*
 * Gives a file or folder an identity for records, which a rename does not change. `out` holds STATE_IDENTITY_BYTES.
 * False if the file system has no birth times, and so cannot tell the file from a later one with the same inode.
 */
bool state_identify(const char *path, char *out);

/* The folder where hushbox keeps things between runs. Every `out` holds PATH_MAX bytes. */
#pragma once

#include "spec/spec.h"

#define STATE_VOLUMES "volumes"
#define STATE_IDENTITY_BYTES 64

/* $HUSHBOX_HOME, else hushbox in the XDG data folder. False if the caller has no home. Makes nothing. */
bool state_locate(const struct spec *spec, char *out);
/* A folder below it, made private if `make`. */
int state_folder(const struct spec *spec, const char *relative, bool make, char *out, struct error *error);
/* The folder that a guest sees of a named volume. */
int state_volume(const struct spec *spec, const char *name, bool make, char *out, struct error *error);
/* The folder beside a named volume that has the placeholders which its guests were given. It is made if need be. */
int state_placeholders(const struct spec *spec, const char *volume, char *out, struct error *error);
/*
 * A name under which to record something of a file or folder, which stays the same when that is renamed. `out` holds
 * STATE_IDENTITY_BYTES. False if its file system cannot tell it from a later one with the same inode.
 */
bool state_identify(const char *path, char *out);

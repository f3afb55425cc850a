/*
 * Keeps from a guest the files that values come from. The guest gets a stand-in for each: an empty file, or an env file
 * with placeholders.
 *
 * A variable or a file that a secret no longer comes from may still hold the value. Such a source is retired: it goes
 * into the sandbox's record, and stays hidden at every later start.
 */
#pragma once

#include "lib/handle.h"

/* A failure sticks to `handle->retired`. */
void hiding_retire(struct hushbox_spec *handle, struct span name_or_path);
/* Retires the source in an item of --secret-from. */
void hiding_retire_source(struct hushbox_spec *handle, const char *item);
bool hiding_is_retired(const struct hushbox_spec *handle, struct span name_or_path);

/* Whether a path is below /dev or /proc, where a name such as /dev/stdin means something only in this process. */
bool hiding_is_process_path(const char *path);
/* Whether a path names a descriptor, as /dev/fd/63 does, and so is another file in the next command. */
bool hiding_is_descriptor(const char *path);

/* Hides the file behind a secret's descriptor. The keeper hides a file: source by name, but cannot see this one. */
int hiding_add_descriptor(struct hushbox_spec *handle, const struct spec_secret *secret, struct error *error);
/* Makes the stand-ins for env files and retired files. `texts` has each env file masked, or none if none was read. */
int hiding_add_sources(struct hushbox_spec *handle, const struct strv *texts, struct error *error);
/* Adds the files that a compiled spec's brokered values come from, or once came from. */
int hiding_list_files(const struct hushbox_spec *handle, struct strv *out);

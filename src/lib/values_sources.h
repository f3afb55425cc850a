/*
 * The guest gets a stand-in for each file that values come from: an empty file, or an env file with placeholders. A
 * variable or a file that a secret no longer comes from may still hold the value. Such a source is retired: it goes
 * into the sandbox's record, and stays hidden at every later start.
 */
#pragma once

#include "lib/handle.h"

/* Retires a variable or a file. A failure sticks to `handle->retired`. */
void values_retire(struct hushbox_spec *handle, struct span name_or_path);
/* Retires the source in an item of --secret-from. */
void values_retire_source(struct hushbox_spec *handle, const char *item);
/* Adds the files that a compiled spec's brokered values come from, or once came from. */
int values_list_source_files(const struct hushbox_spec *handle, struct strv *out);
/* Whether a path is below /dev or /proc, where a name such as /dev/stdin means something only in this process. */
bool values_is_process_path(const char *path);
/* Whether a path names a descriptor, as /dev/fd/63 does, and so is another file in the next command. */
bool values_is_descriptor(const char *path);
/* Hides the file behind a secret's descriptor. The keeper hides a file: source by name, but has no such descriptor. */
int values_hide_descriptor(struct hushbox_spec *handle, const struct spec_secret *secret, struct error *error);
/* Makes the stand-ins for env files and retired files. `texts` has each env file masked, or none if none was read. */
int values_hide_sources(struct hushbox_spec *handle, const struct strv *texts, struct error *error);

/* The files that a run writes for its caller: --status-file, --audit and --learn. */
#pragma once

#include "spec/spec.h"

/*
 * Opens the option's file for appending, and makes it if need be. `*fd` is -1 if the option is not set. A link where a
 * guest could have planted it is refused.
 */
int output_open(const struct spec *spec, enum option_id id, int *fd, struct error *error);
/* Makes `content` all that the file holds. */
int output_replace(int fd, struct span content);
int output_write_status(int fd, int exit_code, enum hushbox_reason reason);
const char *output_reason_name(enum hushbox_reason reason);

/* Whether the real path `path` lies in the workspace or in a writable host folder given with -v. */
bool output_guest_writes(const struct spec *spec, const char *path);
/* Resolves `path` into `out`. Fails with -EXDEV at a link that any guest could have made, which `out` names. */
int output_resolve(const struct spec *spec, const char *path, char *out);
/* Opens `path` through no link in this run's shares, even if the guest changes them meanwhile. Gives a descriptor. */
int output_open_resolved(const struct spec *spec, const char *path, int flags);

/* Records an audit file's real path, so that every guest has it hidden. Forgets stale paths, and the oldest of many. */
int output_record_audit_file(const struct spec *spec, const char *path);
int output_list_audit_files(const struct spec *spec, struct strv *out);

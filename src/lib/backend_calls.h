/* The library's calls to the caller's half of a backend (backend/backend.h), with what each needs from the store. */
#pragma once

#include "backend/backend.h"
#include "lib/sandbox.h"

/* Before each start. */
int lib_prepare_backend(const struct hushbox_spec *handle, struct error *error);
/* For a backend with BACKEND_USES_REMOTE_STORE. */
int lib_snapshot_remotely(const struct backend *backend, const struct hushbox_sandbox *sandbox, const char *name,
                          struct error *error);
/* Removes whatever another machine has of a stopped sandbox. If it `forces`, a failure is only a warning. */
int lib_remove_remotely(const struct hushbox_spec *caller, const char *name, const char *folder, int folder_fd,
                        bool forces, struct error *error);

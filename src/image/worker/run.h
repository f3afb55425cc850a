/*
 * A worker (proto/image_messages.h). Before it touches a tar it becomes root of store/owners.h, and gives up the
 * network and all files but those of its task.
 */
#pragma once

#include "image/worker/unpack.h"
#include "proto/image_messages.h"
#include "store/store.h"

/* These functions return only if the worker could not be confined. */
int worker_run_unpack(const struct image_task *task, struct error *error);
int worker_run_export(const struct image_task *task, struct error *error);

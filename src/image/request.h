/*
 * The store's helper for images. This process speaks to the library and to registries, and reads JSON. Every tar is
 * read or written by a worker: the same program started afresh, so without any login, and confined (worker/work.h).
 */
#pragma once

#include "proto/image_messages.h"

/* One file each. */
int image_pull(const struct image_task *task, struct spec *spec, struct error *error);
int image_import(const struct image_task *task, struct error *error);
int image_export(const struct image_task *task, struct error *error);

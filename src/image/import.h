/*
 * What kind an archive is shows only at its end, and it may come down a pipe. So it is first unpacked like any layer.
 * If it is a root file system, that is the image; otherwise its layers are unpacked from there, and it is
 * discarded before they are flushed.
 */
#pragma once

#include "proto/image_messages.h"

int image_import(const struct image_task *task, struct error *error);

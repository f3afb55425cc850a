/*
 * Imports an archive. Its kind shows only at its end, and it may come down a pipe, so it is first unpacked like any
 * layer. If the archive is a root file system, that layer is the image. Otherwise the image's layers are unpacked from
 * the unpacked archive, which is then discarded before the layers are flushed.
 */
#pragma once

#include "proto/image_messages.h"

int image_import(const struct image_task *task, struct error *error);

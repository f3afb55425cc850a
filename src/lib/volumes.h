/* Named volumes. Each is a folder with no record, which is made on first use, and held as store/folder.h describes. */
#pragma once

#include "spec/spec.h"

/* Makes the volume if need be. Returns a descriptor that keeps the volume from being removed, or a negative errno. */
int volumes_hold(const struct spec *spec, const char *name, struct error *error);
int volumes_remove(const char *name, struct error *error);
int volumes_list(unsigned flags, struct buf *out, struct error *error);

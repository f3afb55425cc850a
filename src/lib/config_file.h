/* --config and 'hushbox trust': reading a config file, and how far it is obeyed. store/trust.h keeps the record. */
#pragma once

#include "spec/spec.h"

/* Puts the file's options under those of an open spec, and calls `compile` on the result. */
int config_file_apply(struct spec *spec, int (*compile)(struct spec *spec, struct error *error), struct error *error);

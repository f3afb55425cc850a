/* The distribution's kernel, as a package that is unpacked and not installed. apt checks its signature. */
#pragma once

#include "backend/vm/helper/maker.h"

/* Downloads the package unless it is here. `image` holds PATH_MAX bytes, and gets the path of the kernel's image. */
int package_get(const struct maker *maker, char *image, struct error *error);

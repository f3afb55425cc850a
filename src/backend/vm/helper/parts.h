/* The files that QEMU needs. Its jail has no others. */
#pragma once

#include "backend/vm/helper/maker.h"

/* Adds QEMU, its libraries and its firmware to the template. */
int parts_add_qemu(struct maker *maker, struct error *error);

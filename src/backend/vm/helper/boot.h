/* A template's one boot, in the same jail as every later start. */
#pragma once

#include "backend/vm/helper/kernel.h"

/* Fills the template's folder. */
int boot_and_save(struct maker *maker, const struct kernel *kernel, struct error *error);

/* --learn: the config file that would have sufficed. */
#pragma once

#include "spec/spec.h"

#define LEARN_MAX_RULES 2000

/* Keeps a rule that the gateway reports, if it is one. */
void learn_add(struct strv *learned, struct span text);
/* Adds them to the file, or the first LEARN_MAX_RULES of them. `fd` is from learn_file_open(). */
int learn_write(const struct spec *spec, int fd, struct strv *learned, struct error *error);

/* --learn: the config file that would have sufficed. */
#pragma once

#include "spec/spec.h"

#define LEARN_MAX_RULES 2000

/* Keeps a rule that the gateway reports, if it is one. */
void learn_add(struct strv *learned, struct span text);
void learn_render(const struct spec *spec, struct strv *learned, struct buf *out);

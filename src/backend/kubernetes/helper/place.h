/* The context and namespace to which a sandbox's objects go, and what outlasts the objects there. */
#pragma once

#include "backend/kubernetes/helper/state.h"

/* `folder_fd` is a named sandbox's folder, or negative. */
int place_read_mark(struct kubernetes *kubernetes, int folder_fd, struct error *error);
/* Fixes the context and the namespace, and records both in a named sandbox's folder. */
int place_pin(struct kubernetes *kubernetes, int folder_fd, struct error *error);
int place_make_claims(const struct kubernetes *kubernetes, struct error *error);
int place_protect_ranges(struct kubernetes *kubernetes, struct error *error);

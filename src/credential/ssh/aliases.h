/* The Host aliases of the caller's ssh config, in the items of --ssh-agent. */
#pragma once

#include "spec/spec.h"

/*
 * Rewrites each item that the config leads to another host or port as ALIAS=[USER@]HOST:PORT. This comes before
 * spec_compile(), which makes an item's rule in each process and reads no file.
 */
int ssh_expand_aliases(struct spec *spec, struct error *error);

/* SSH keys stay outside, so where a token is bound to a host, the guest's git reaches its SSH remotes by HTTPS. */
#pragma once

#include "spec/spec.h"

/* Adds insteadOf sections to `config`. `entries` are those of the repository's own config, as KEY=VALUE. */
void git_remotes_add_rewrites(const struct spec *spec, const struct strv *entries, struct buf *config);

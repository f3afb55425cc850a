/* The repositories that --github names. GitHub ignores the case of names, and so do these functions. */
#pragma once

#include "spec/spec.h"

bool github_is_named(const struct spec *spec, struct span owner, struct span name);
/* As github_is_named(), for OWNER/REPO. */
bool github_is_named_in_full(const struct spec *spec, struct span full_name);
/* Whether BRANCH, OWNER:BRANCH or OWNER:REPO:BRANCH keeps out of the forks that are not named. */
bool github_head_is_named(const struct spec *spec, struct span head);
/* Adds the rule, as in "--github holds the token to acme/app". */
void github_state_rule(const struct spec *spec, struct buf *out);
/* Goes on with the flag that would name a repository, if what the guest wrote can be one. */
void github_advise_naming(struct span owner, struct span name, struct buf *out);

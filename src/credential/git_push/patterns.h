/* What --git-push lets a guest do to a ref, by git or by any other way. */
#pragma once

#include "policy/git_ref.h"
#include "spec/spec.h"

bool git_push_is_limited(const struct spec *spec);
/* `ref` is a full name, such as refs/heads/main. Unless pushes are limited, everything is allowed. */
bool git_push_allows(const struct spec *spec, struct span ref, enum ref_change change);
/* Adds the rule, as in "--git-push allows only 'fix-*'". Plain text on one line, of a bounded length. */
void git_push_state_rule(const struct spec *spec, struct buf *out);
/* For what git_push_allows() refuses: adds the rule, and the flag that would allow the change. Plain text, as above. */
void git_push_explain(const struct spec *spec, struct span ref, enum ref_change change, struct buf *out);

/* --on-foreign, for each kind that can meet a credential which hushbox did not give the guest. */
#pragma once

#include "spec/spec.h"

static inline bool foreign_is_blocked(const struct spec *spec)
{
    return !span_is(span_of(spec_get(spec, OPTION_ON_FOREIGN)), "pass");
}

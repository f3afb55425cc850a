/* A spec on its way to another process: a whole body, or a part of one. */
#pragma once

#include "base/wire.h"
#include "spec/spec.h"

/* Who a spec is sent to. Each gets only the values that it needs. */
enum spec_audience {
    FOR_KEEPER,
    FOR_GATEWAY,
    FOR_IMAGES,
    FOR_BACKEND_HELPER,
};

void spec_put(struct buf *out, const struct spec *spec, enum spec_audience audience);
/* Fills and compiles a zeroed spec. */
int spec_get_compiled(struct reader *reader, struct spec *spec, struct error *error);

/* Headers, replies and values, as --on-foreign and the refusal of what cannot be brokered read them. */
#include "fuzz.h"

#include "../tests/unit/credential/foreign_properties.h"

static void fuzz(struct span input)
{
    require_foreign_properties(span_make(input.len ? input.data : "", input.len));
}

/* The scanner reads JSON as Jansson does. */
#include "../tests/unit/base/json_scan_oracle.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    REQUIRE(agrees_with_jansson(input));
}

/* GitHub's paths, searches, names and REST replies. */
#include "../tests/unit/credential/github_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    REQUIRE(rest_holds(input));
}

/* A request to GraphQL on one line, and then its reply. */
#include "../tests/unit/credential/github_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    REQUIRE(graphql_holds(input));
}

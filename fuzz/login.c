/* A login file, a token endpoint's reply, a path and a gateway's message. */
#include "../tests/unit/credential/login_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    REQUIRE(login_properties_hold(input));
}

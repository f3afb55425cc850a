/* The agent's protocol, keys, certificates and their signatures, known_hosts, ssh's config and --ssh-agent's items. */
#include "../tests/unit/credential/ssh_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    REQUIRE(ssh_properties_hold(input));
}

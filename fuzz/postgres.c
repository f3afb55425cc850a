/* Connection strings, startup packets, SCRAM's messages and a server's results. */
#include "../tests/unit/credential/postgres_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    size_t step = 1U + take_byte(&input);

    REQUIRE(string_is_sound(input));
    REQUIRE(startup_is_sound(input));
    REQUIRE(scram_is_sound(input));
    REQUIRE(results_are_sound(input, step));
}

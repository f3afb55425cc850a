/* A byte of settings, and then a text that is read as a request, as signed chunks, as a key and as an error. */
#include "../tests/unit/credential/aws_properties.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    uint8_t settings = take_byte(&input);

    REQUIRE(request_is_sound(input, settings));
    REQUIRE(chunks_are_sound(input, settings & 1, 1U + settings / 2));
    REQUIRE(export_is_sound(input));
    REQUIRE(error_is_sound(input));
}

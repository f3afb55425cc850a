/* A quantity is positive, far from overflow, and starts with a number. */
#include "spec/units.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    bool (*const parsers[])(struct span, uint64_t *) = { units_parse_size, units_parse_time, units_parse_thousandths };

    for (size_t i = 0; i < COUNT(parsers); i++) {
        uint64_t value;

        if (parsers[i](input, &value))
            REQUIRE(value > 0 && value <= 1ULL << 54 && ascii_in(input.data[0], "0123456789."));
    }
}

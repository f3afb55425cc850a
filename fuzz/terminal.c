/* The terminal's filter lets out nothing harmful, ends with a clean terminal, and does not care about splits. */
#include "../tests/unit/cli/terminal_rules.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    uint8_t seed = take_byte(&input), line_at = take_byte(&input);
    AUTO_BUF struct buf whole = { 0 };
    AUTO_BUF struct buf split = { 0 };

    filter_in_pieces(input, line_at, 0, &whole);
    filter_in_pieces(input, line_at, seed, &split);
    REQUIRE(same(&whole, &split));
    REQUIRE(is_harmless(buf_span(&whole)));
    REQUIRE(span_contains(buf_span(&whole), SPAN(OWN_LINE "\n")));
    REQUIRE(leaves_no_mode(buf_span(&whole)));
}

/* A _method parameter is found, or not, however a body is split; and no form hides one that stands plainly in it. */
#include "gateway/http/override.h"
#include "fuzz.h"

static void fuzz(struct span input)
{
    enum override_syntax syntax = OVERRIDE_FORM + take_byte(&input) % 3;
    size_t cut = take_byte(&input);
    struct override_scan whole = { .syntax = syntax }, pieces = whole;

    override_scan(&pieces, span_head(input, cut));
    REQUIRE(override_scan(&whole, input) == override_scan(&pieces, span_skip(input, cut)));
    if (syntax == OVERRIDE_FORM)
        REQUIRE(override_scan(&whole, SPAN("&_method=")));
    if (syntax == OVERRIDE_MULTIPART)
        REQUIRE(override_scan(&whole, SPAN("\r\n--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n")));
}
